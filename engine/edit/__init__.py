"""A request's options, the batching loop, temporal smoothing and compositing."""
