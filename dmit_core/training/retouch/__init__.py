"""The training stages of the retouching networks, which learn from part masks."""
