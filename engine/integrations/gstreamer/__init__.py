"""The `dmit` element for GStreamer. Its Python plugin loader looks in the folder python/."""
