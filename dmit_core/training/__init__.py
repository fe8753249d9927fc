"""Recipes, data, objectives and the loop behind `python -m dmit_core.train`."""
