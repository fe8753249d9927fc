"""Turns checkpoints into the bundles that the engine runs."""
