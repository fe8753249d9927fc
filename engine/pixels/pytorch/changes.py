"""The pixels in which two pictures on a device differ."""

import torch
import torch.nn.functional as F
from torch import Tensor


def device_changes(planes: list[tuple[Tensor, Tensor]], closing: int) -> Tensor:
    height, width, _ = planes[0][0].shape
    matte = torch.zeros(1, height, width, device=planes[0][0].device)
    for old, new in planes:
        changed = (old.view(torch.uint8) != new.view(torch.uint8)).any(2)
        block = height // len(changed)  # a device's pictures have even sides, or no chroma planes
        matte += changed.repeat_interleave(block, 0).repeat_interleave(block, 1)
    for sign in (1, -1):  # a dilation and then an erosion, each one axis at a time
        for kernel in ((closing, 1), (1, closing)):
            matte = sign * F.max_pool2d(sign * matte, kernel, 1, [side // 2 for side in kernel])
    return 255 * (matte[0] > 0).byte()
