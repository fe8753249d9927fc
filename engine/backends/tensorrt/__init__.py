"""Builds, validates, caches and runs TensorRT engines. Importing this package loads no library."""
