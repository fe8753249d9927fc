"""The parts of `python -m engine.run`."""
