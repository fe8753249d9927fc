"""Pixel work on batches of pictures in their own planes. It knows nothing of faces or models."""

PIXELS = "auto", "opencv", "torch"
