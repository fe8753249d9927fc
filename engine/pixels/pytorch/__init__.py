"""Pixel work on a PyTorch device. Each step is a few kernels over the whole batch."""
