"""One config for every size of the network."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class NetworkConfig:
    """The defaults are the paper's network."""

    domain_dim: int = 2
    style_dim: int = 8
    widths: tuple[int, ...] = (64, 128, 256)  # the stem, then each halving
    content_blocks: int = 4
    generator_blocks: int = 6
    style_widths: tuple[int, ...] = (64, 128, 192, 256)
    padding: Literal["reflect", "zeros"] = "reflect"
    spectral_norm: bool = True
    dropout: float = 0.0
    # Never convolve at full size: a strided stem on the way in, a pixel shuffle on the way out.
    half_size: bool = False
    # Edit the input through a warp and a mask, where the paper redraws every pixel.
    edits: bool = False
    # How it paints. "adds": the colour is the input plus a change, which keeps fine detail.
    # "redraws": the mask is always open, and pure white and black are in reach.
    paint: Literal["covers", "adds", "redraws"] = "covers"
    # Whether it can dim or boost the input's fine detail in each place, as over old lips or hair.
    gated: bool = False
    critic_width: int = 64
    critic_blocks: int = 2
    content_critic_width: int = 256
    content_critic_blocks: int = 4

    def __post_init__(self) -> None:
        if (self.paint != "covers" or self.gated) and not self.edits:
            raise ValueError("paint and gated are settings of editing generators only")

    @property
    def size_multiple(self) -> int:
        """Height and width come back unchanged only when they are multiples of this."""
        return 1 << (len(self.widths) - 1 + self.half_size)

    @property
    def min_size(self) -> int:
        """The smallest side at which every padded or normalised layer still sees 2×2 values."""
        return max(2 * self.size_multiple, 1 << (len(self.style_widths) + self.half_size))


@dataclass(frozen=True)
class FrameRule:
    """How a whole frame that is larger than the model's pictures is translated."""

    size: int  # it is shrunk to the area of a square of this side
    keeps_detail: bool = True  # enlarge the change and add it to the frame; else enlarge the result

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError("a frame's size must be 1 or more")


PRESETS = {
    "paper": NetworkConfig(),
    "compact": NetworkConfig(
        widths=(32, 64, 96),
        content_blocks=1,
        generator_blocks=3,
        style_widths=(16, 24, 32, 48),
        padding="zeros",
        spectral_norm=False,
        half_size=True,
        edits=True,
        critic_width=16,
        content_critic_width=32,
        content_critic_blocks=2,
    ),
}
