"""Speed beside the baselines, and the quality of the bundled model."""
