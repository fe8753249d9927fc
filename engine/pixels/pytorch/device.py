"""`Pixels` on PyTorch tensors."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from engine.pixels.geometry import Size
from engine.pixels.picture import Picture
from engine.pixels.pytorch import sample
from engine.pixels.pytorch.batch import DeviceBatch
from engine.pixels.pytorch.transfer import Transfer
from engine.support.threads import Workers


class TorchPixels(Transfer):
    name = "torch"
    batch_pixels = 32 * 1920 * 1080

    def load(self, pictures: Sequence[Picture], workers: Workers) -> DeviceBatch:
        return DeviceBatch(pictures, workers, self)

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors))

    def to_maps(self, channels_last: Tensor) -> Tensor:
        return sample.to_maps(channels_last)

    def to_images(self, maps: Tensor, like: Tensor) -> Tensor:
        return sample.to_images(maps, like.dtype)

    def is_known_zero(self, tensor: Tensor) -> bool:
        return False

    def resize(self, maps: Tensor, size: Size) -> Tensor:
        return sample.resize(maps, size)

    def warp(self, maps: Tensor, flow: Tensor) -> Tensor:
        y, x = (torch.arange(side, device=self.device)[None] for side in maps.shape[2:])
        return sample.warp(maps, flow, x, y)

    def blur(self, maps: Tensor, weights: Sequence[float]) -> Tensor:
        return sample.blur(maps, self.upload(np.array([weights], np.float32)))

    def dilate(self, maps: Tensor) -> Tensor:
        return F.max_pool2d(maps, 3, 1, 1)

    def scan(self, values: Tensor, rates: Tensor) -> Tensor:
        """A parallel prefix scan: after each round, a row stands for twice as many before it."""
        values, rates, one = values.clone(), rates.clone(), rates[:1]
        for reach in (1 << power for power in range((len(values) - 1).bit_length())):
            later, later_rates = values[reach:], rates[reach:]
            joined = rates[:-reach].lerp(one, later_rates)
            later.copy_(values[:-reach].lerp(later, later_rates / joined))
            later_rates.copy_(joined)
        return values
