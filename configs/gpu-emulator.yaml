# The pipeline of the gpu back end, with its kernels run on the host.
version: 1
extends: gpu
backend: gpu-emulator
