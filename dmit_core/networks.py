"""The content encoder, the style encoder and the generator. Pictures are NCHW RGB in −1..1."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.config import NetworkConfig
from dmit_core.layers import CentralBiases, ConvNorm, DownBlock, ResidualBlock, UpBlock, conv
from dmit_core.norm import LEAKY, RELU

# Training keeps the mask's sigmoid off its flat ends; this much of each end counts as 0 or 1.
MASK_MARGIN = 0.08
FLOW_PIXELS = 4.0  # one unit of the flow head, so that useful warps need only small weights
OPEN_LOGIT, OVERSHOOT = 3.0, 1.15
TONE_DIM = 6  # each channel's mean and spread


class ContentEncoder(nn.Sequential):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(
            ConvNorm(config, 3, config.widths[0], 4 if config.half_size else 7, LEAKY),
            *(ConvNorm(config, *widths, 4, LEAKY) for widths in pairwise(config.widths)),
            *(ResidualBlock(config, LEAKY) for _ in range(config.content_blocks)),
        )


class StyleEncoder(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths = config.style_widths
        self.shrink = nn.AvgPool2d(2) if config.half_size else nn.Identity()
        self.stem = conv(config, 3, widths[0], 4, bias=True)
        self.blocks = nn.Sequential(*(DownBlock(config, *pair) for pair in pairwise(widths)))
        self.mean = nn.Linear(widths[-1], config.style_dim)
        self.log_variance = nn.Linear(widths[-1], config.style_dim)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.blocks(self.stem(self.shrink(image)))
        pooled = F.leaky_relu(features, LEAKY).mean((2, 3))
        return self.mean(pooled), self.log_variance(pooled)


class Edit(NamedTuple):
    """What an editing generator does to its input: warp it by `flow`, then paint over it."""

    colour: Tensor  # (N, 3, H, W)
    mask_logit: Tensor  # (N, 1, H, W)
    flow: Tensor  # (N, 2, H, W): where each pixel comes from, as an (x, y) offset in pixels

    @property
    def mask(self) -> Tensor:
        return ((self.mask_logit.sigmoid() - MASK_MARGIN) / (1 - 2 * MASK_MARGIN)).clamp(0, 1)

    def warp(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        x = (2 * torch.arange(width, device=image.device) + 1).expand(height, width)
        y = (2 * torch.arange(height, device=image.device) + 1)[:, None].expand(height, width)
        sides = torch.stack([x[:1, -1:], y[-1:, :1]]).float() / 2 + 0.5
        # All but the flow is constant at a fixed size, so a compiler folds it away.
        grid = (self.flow * (2 / sides) + (torch.stack([x, y]) / sides - 1)).permute(0, 2, 3, 1)
        return F.grid_sample(image, grid, padding_mode="border", align_corners=False)

    def apply(self, image: Tensor) -> Tensor:
        warped = self.warp(image)
        return warped + self.mask * (self.colour - warped)


class Generator(nn.Module):
    """The paper's generator: it draws the whole picture from content, domain and style."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths, depth = config.widths, config.generator_blocks
        code_dim = config.domain_dim * (2 if config.edits else 1) + config.style_dim
        code_dim += TONE_DIM if config.paint == "adds" else 0
        self.biases = CentralBiases(code_dim, [widths[-1]] * depth)
        self.blocks = nn.ModuleList(
            ResidualBlock(config, RELU, config.dropout) for _ in range(depth)
        )
        self.ups = nn.ModuleList(UpBlock(*pair) for pair in pairwise(reversed(widths)))
        factor = 2 if config.half_size else 1
        channels = (4 if config.edits else 3) * factor**2
        self.head = conv(config, widths[0], channels, 3 if config.half_size else 7, bias=True)
        self.shuffle = nn.PixelShuffle(factor) if config.half_size else nn.Identity()
        with torch.no_grad():  # equal sub-filters start the shuffle without a checkerboard
            for weights in self.head.parameters():
                weights.copy_(weights[:: factor**2].repeat_interleave(factor**2, dim=0))

    def decode(self, content: Tensor, code: Tensor) -> list[Tensor]:
        """The features after the bottleneck and after each doubling."""
        for block, biases in zip(self.blocks, self.biases(code), strict=True):
            content = block(content, *biases)
        stages = [content]
        for up in self.ups:
            stages.append(up(stages[-1]))
        return stages

    def forward(self, content: Tensor, domain: Tensor, style: Tensor) -> Tensor:
        features = self.decode(content, torch.cat([domain, style], dim=1))[-1]
        return torch.tanh(self.shuffle(self.head(features)))


class EditingGenerator(Generator):
    """Also sees the picture and its present domain, so it can leave alone what need not change."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.detail = conv(config, 3, config.widths[0], 4 if config.half_size else 3, bias=True)
        self.flow = conv(config, config.widths[1], 2, 3)
        width = config.widths[0]
        self.gate = conv(config, width, width, 1, bias=True) if config.gated else None
        self.flow_scale = 4 if config.half_size else 2
        self.paint = config.paint
        nn.init.normal_(self.flow.weight, std=1e-4)

    def forward(  # type: ignore[override]
        self, content: Tensor, domain: Tensor, style: Tensor, image: Tensor, present: Tensor
    ) -> Edit:
        tone = image.mean((2, 3), keepdim=True)
        codes = [domain, domain - present, style]
        if adds := self.paint == "adds":  # to replace the tone by adding, it has to know that tone
            codes += [2 * tone.flatten(1), 4 * (image - tone).abs().mean((2, 3)) - 1.5]
        *_, coarse, fine = self.decode(content, torch.cat(codes, dim=1))
        # Otherwise the overall tone is withheld, so that the style has to carry it.
        detail = F.leaky_relu(self.detail(image if adds else image - tone), LEAKY)
        if self.gate is not None:
            detail = detail * (1 + self.gate(fine))
        paint = self.shuffle(self.head(fine + detail))
        flow = FLOW_PIXELS * self.flow(coarse)
        flow = F.interpolate(flow, scale_factor=self.flow_scale, mode="bilinear")
        colour, mask_logit = paint[:, :3], paint[:, 3:]
        if adds:
            return Edit((image + colour).clamp(-1, 1), mask_logit, flow)
        if self.paint == "covers":
            return Edit(torch.tanh(colour), mask_logit, flow)
        # Chasing white paper would drive a plain tanh so far that no line could be learnt on it.
        wide = OVERSHOOT * torch.tanh(colour)
        colour = wide + (wide.clamp(-1, 1) - wide).detach() if self.training else wide.clamp(-1, 1)
        return Edit(colour, mask_logit.clamp(min=OPEN_LOGIT), flow)


class DMIT(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.content_encoder = ContentEncoder(config)
        self.style_encoder = StyleEncoder(config)
        self.generator = EditingGenerator(config) if config.edits else Generator(config)

    def translate(self, image: Tensor, domain: Tensor, style: Tensor, present: Tensor) -> Tensor:
        content = self.content_encoder(image)
        if self.config.edits:
            return self.generator(content, domain, style, image, present).apply(image)
        return self.generator(content, domain, style)
