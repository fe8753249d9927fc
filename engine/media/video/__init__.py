"""Video through PyAV: the picture is edited, and everything else passes through."""
