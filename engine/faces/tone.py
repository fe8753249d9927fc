"""Shows the networks every face in ordinary light, and turns their paint back into the face's own.

They were trained on well-lit colour photographs. A dim, flat, tinted or grey face is missed by the
reader, or painted garishly. A face like those in training is shown exactly as it is.
"""

from typing import NamedTuple

import numpy as np

from engine.pixels.protocol import Pixels, Tensor

FACE = slice(52, 108, 2), slice(40, 88, 2)  # from the brows to the chin, in a crop of 128
# Each pair is where a correction starts, at the edge of CelebA's range, and where it is whole.
CONTRAST = 20.0, 12.0  # the spread of the face's brightness
COOL, WARM = (0.16, 0.04), (1.1, 1.4)  # red less blue, over the brightness
GREEN, MAGENTA = (1.02, 1.08), (0.8, 0.72)  # green, over the brightness
MONOCHROME = 1.2, 0.5  # levels of colour that brightness does not explain
USUAL_CONTRAST, USUAL_BRIGHTNESS, MAX_GAIN = 34.0, 135.0, 6.0
USUAL_SKIN = np.array([1.24, 0.94, 0.82], np.float32).reshape(1, 3, 1, 1)
GRID, BLOCKS = 128, 16


class Tone(NamedTuple):
    """Each field has a row for each crop."""

    gain: Tensor
    offset: Tensor
    cast: Tensor  # the colour that is added for each level of brightness
    hue: Tensor  # how the crop's own colour changes with each level of brightness
    monochrome: Tensor  # from 0 to 1

    def show(self, maps: Tensor) -> Tensor:
        maps = maps * self.gain + self.offset
        return (maps + self.cast * _brightness(maps)).clip(0, 255)

    def restore(self, change: Tensor) -> Tensor:
        """A change to what was shown, as a change to the crop itself."""
        brightness = _brightness(change)
        change = change - self.cast * brightness
        return (change + self.monochrome * (self.hue * brightness - change)) / self.gain


def normalise(pixels: Pixels, crops: Tensor) -> tuple[Tensor, Tone | None]:
    """The images that the networks should see. With no tone, they are the crops themselves."""
    tone = measure_tone(pixels, crops)
    return shown_in(pixels, crops, tone), tone


def shown_in(pixels: Pixels, images: Tensor, tone: Tone | None) -> Tensor:
    return pixels.to_images(tone.show(pixels.to_maps(images)), images) if tone else images


def measure_tone(pixels: Pixels, crops: Tensor) -> Tone | None:
    step = crops.shape[1] / GRID
    rows, columns = (slice(round(s.start * step), round(s.stop * step), s.step) for s in FACE)
    face = pixels.to_maps(crops[:, rows, columns])
    colour = _mean(face)
    brightness = _brightness(colour)
    contrast = (_mean((_brightness(face) - brightness) ** 2) + 1) ** 0.5
    flatness = _ramp(contrast, CONTRAST)
    gain = (1 + flatness * (USUAL_CONTRAST / contrast - 1)).clip(1.0, MAX_GAIN)
    shown = brightness + flatness * (USUAL_BRIGHTNESS - brightness)
    offset = shown - gain * brightness

    skin = (gain * (colour - brightness)) / (shown + 1) + 1
    warmth, green = skin[:, :1] - skin[:, 2:], skin[:, 1:2]
    pale = _ramp(warmth, COOL)
    tinted = pale + _ramp(warmth, WARM) + _ramp(green, GREEN) + _ramp(green, MAGENTA)
    cast = tinted.clip(0, 1) * (pixels.upload(USUAL_SKIN) - skin)

    blocks = pixels.resize(pixels.to_maps(crops[:, ::2, ::2]), (BLOCKS, BLOCKS))
    blocks = blocks - _mean(blocks)
    light = _brightness(blocks)
    hue = 1 + _mean((blocks - light) * light) / (_mean(light**2) + 1)
    monochrome = _ramp(gain * _brightness(_mean(abs(blocks - hue * light))), MONOCHROME)
    monochrome = (monochrome + pale / 2).clip(0, 1)  # pale skin means pale lips too
    if pixels.is_known_zero(flatness + tinted + monochrome):
        return None
    return Tone(gain, offset, cast, hue, monochrome)


def _brightness(maps: Tensor) -> Tensor:
    return maps.mean(axis=1, keepdims=True)


def _mean(maps: Tensor) -> Tensor:
    return maps.mean(axis=(2, 3), keepdims=True)


def _ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)
