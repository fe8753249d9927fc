"""Builds, proves, caches and runs TensorRT engines. Importing this package loads no library."""
