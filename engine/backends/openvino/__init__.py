"""OpenVINO, the tuned CPU backend."""
