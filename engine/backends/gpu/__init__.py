"""What the GPU backends share. Importing this package loads no GPU library."""
