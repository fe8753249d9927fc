"""Pixel work on the host."""
