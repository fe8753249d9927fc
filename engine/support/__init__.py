"""What every layer may use: the disk cache, atomic files, downloads and threads."""
