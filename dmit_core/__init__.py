"""DMIT's networks and their training. Importing this package does not import torch."""
