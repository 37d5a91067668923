"""Kernel generators. Each emits kernels and returns True, or declines and emits nothing."""
