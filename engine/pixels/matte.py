"""Where an edit changed a picture, found from its planes so that no change can be missed."""

from engine.pixels.opencv.changes import host_changes
from engine.pixels.picture import Picture
from engine.pixels.protocol import Tensor

CLOSING = 9  # gaps narrower than this are filled: a warp leaves flat skin at its old values


def matte_of(before: Picture, after: Picture) -> Tensor:
    """uint8 of 0 and 255, with the size, the orientation and the device of the first plane."""
    pairs = [(old.pixels, new.pixels) for old, new in zip(before.planes, after.planes, strict=True)]
    if after.on_host:
        return host_changes(pairs, CLOSING)
    from engine.pixels.pytorch.changes import device_changes

    return device_changes(pairs, CLOSING)
