"""Measures the shades of real hair of each colour, and how they follow the light on the face."""

import numpy as np
import torch
from torch import Tensor

from dmit_core.data.dataset import Dataset
from dmit_core.faces import FACE_GROUPS, View
from dmit_core.retouch.dye import BLACK, HAIR, HEAD, SKIN, Dye, shade_of
from dmit_core.retouch.maps import box_blur, brightness, mean_under, skin_light
from dmit_core.training.retouch.views import Portrait

VIEW = View(0.0, 0.0, HEAD.scale, 112, 112)
MOST_HEADS, LEAST_HAIR = 300, 0.05
STYLE_AXES = (1.0, 1.0, 1.0), (0.5, 0.0, -0.5), (-1 / 3, 2 / 3, -1 / 3)  # light, warm and green
RIDGE = 0.003
VARIETY = 0.6  # of the real spread of shades. The rest is the light, and mistaken labels


def _describe(faces: Dataset, index: int) -> tuple[Tensor, ...] | None:
    picture, part_map = Portrait.of(faces, index).cut(VIEW)
    image = torch.from_numpy(picture).permute(2, 0, 1)[None] / 255
    hair, skin = (torch.from_numpy(part_map == part)[None, None].float() for part in (HAIR, SKIN))
    hair = (box_blur(hair, 3) == 1).float()
    if hair.mean() < LEAST_HAIR or not skin.any():
        return None
    shade, spread = shade_of(image, hair)
    relative = (image + BLACK).log() - shade
    light = brightness(relative)
    sheen = mean_under(relative * light, hair) / (mean_under(light.square(), hair) + 1e-4) - 1
    return tuple(x.flatten(1) for x in (skin_light(image, skin), shade, spread, sheen))


def regress(lights: Tensor, colours: Tensor) -> Tensor:
    """The last of the light's terms is the constant, which is not held back."""
    ridge = RIDGE * len(lights) * torch.diag(torch.tensor([1.0, 1, 1, 1, 0]))
    return torch.linalg.solve(lights.T @ lights + ridge, lights.T @ colours)


def fit_shades(dye: Dye, faces: Dataset) -> None:
    colours = np.stack([faces.has(colour) for colour in FACE_GROUPS["hair"]])
    for row, colour in enumerate(FACE_GROUPS["hair"]):
        chosen = np.flatnonzero(colours[row] * (colours.sum(0) == 1))[:MOST_HEADS]
        if not (heads := [head for index in chosen if (head := _describe(faces, index))]):
            raise ValueError(f"no face with hair is labelled with {colour} alone")
        lights, shades, spreads, sheens = map(torch.cat, zip(*heads, strict=True))
        lighting = regress(lights, shades)
        axes = torch.tensor(STYLE_AXES)
        variety = ((shades - lights @ lighting) @ axes.inverse()).square().mean(0).sqrt()
        dye.lighting[row] = torch.cat([lighting, VARIETY * variety[:, None] * axes])
        dye.spread[row], dye.sheen[row] = spreads.mean(), sheens.mean(0)
