"""Speed beside the peers, and the quality of the bundled model."""
