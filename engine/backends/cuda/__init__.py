"""The `cuda` backend: PyTorch, cuDNN and the Triton kernels."""
