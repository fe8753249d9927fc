"""The paper's two discriminators. Both are conditioned on the domain through CBIN."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.layers import CentralBiases, DownBlock, conv

MAX_WIDTH = 512


class PatchDiscriminator(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [min(width << level, MAX_WIDTH) for level in range(depth + 1)]
        self.stem = conv(config, inputs, width, 4, bias=True)
        self.biases = CentralBiases(config.domain_dim, widths[:-1])
        self.blocks = nn.ModuleList(DownBlock(config, *pair) for pair in pairwise(widths))
        self.head = conv(config, widths[-1], 1, 1, bias=True)

    def forward(self, x: Tensor, domain: Tensor) -> Tensor:
        x = self.stem(x)
        for block, biases in zip(self.blocks, self.biases(domain), strict=True):
            x = block(x, *biases)
        return self.head(x)


class ContentDiscriminator(PatchDiscriminator):
    """Dc: does this content belong to this domain?"""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(
            config, config.widths[-1], config.content_critic_width, config.content_critic_blocks
        )


class ImageDiscriminator(nn.Module):
    """Dx: is this a real picture of this domain? One map of scores for each of two scales."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.full = PatchDiscriminator(config, 3, config.critic_width, config.critic_blocks)
        self.halved = PatchDiscriminator(config, 3, config.critic_width // 2, config.critic_blocks)

    def forward(self, image: Tensor, domain: Tensor) -> list[Tensor]:
        return [self.full(image, domain), self.halved(F.avg_pool2d(image, 2), domain)]
