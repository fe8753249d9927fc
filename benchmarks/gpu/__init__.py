"""The GPU suite: `python -m benchmarks.gpu`."""
