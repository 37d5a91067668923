"""The real device: the thin layer over PyCUDA, the CUDA driver, cuDNN and cuBLASLt."""
