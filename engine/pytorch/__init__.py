"""The parts of the engine that need PyTorch: the `cuda` backend and export use them."""
