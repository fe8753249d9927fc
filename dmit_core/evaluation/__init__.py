"""Measures translations of held-out pictures, with networks that took no part in training."""
