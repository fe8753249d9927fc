"""Finds faces, aligns them, and pastes their edits back."""
