"""Detects faces, aligns them, tracks them, and chooses which to edit."""
