"""Frontal faces with their true outlines, which the mean smile is measured on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dmit_core.data.celeba import OPEN_MOUTH
from dmit_core.data.dataset import Dataset
from dmit_core.faces import BARE_FACE, View, parts
from dmit_core.retouch.lips import LOWER_FACE
from dmit_core.retouch.maps import look_up
from dmit_core.retouch.mouth import FITTING, PLACES, Mouth, curve, fit_mouth
from dmit_core.retouch.parting import UPPER_SHARE
from dmit_core.training.retouch.outlines import trace
from dmit_core.training.retouch.views import Portrait

FINE = View(LOWER_FACE.left, LOWER_FACE.top, 2 * LOWER_FACE.scale, 320, 320)
MOST_FACES = 250  # of each gender and expression
MOST_TURN = 0.12  # how far the nose may lie from the mouth's middle, in its frame
SEAM_PLACES = torch.tensor([-1, -0.8, -0.45, 0, 0.45, 0.8, 1]).view(1, 1, 1, -1)


class Sample(NamedTuple):
    """A frontal face. Places are in the pixels of the lower face's view."""

    picture: Tensor  # (1, 3, H, W) in 0..1, at twice that view's size
    bare: Tensor  # where it shows the face itself
    skin: Tensor
    teeth: Tensor  # the inside of the mouth
    mouth: Mouth
    marks: Tensor  # complex: along the seam of the lips, then the nose, chin, jaw and eyes


Groups = list[list[Sample]]


def _sample(faces: Dataset, index: int) -> Sample | None:
    picture, part_map = Portrait.of(faces, index).cut(FINE)
    outline, bare = trace(part_map), np.isin(part_map, BARE_FACE)
    eyes, nose = (np.flip(np.nonzero(part_map == p), 0).T @ [1, 1j] for p in parts("eyes", "nose"))
    sides = [eyes[eyes.real < FINE.width / 2], eyes[eyes.real >= FINE.width / 2]]
    if outline is None or not all(map(len, sides)):
        return None
    points, rows = (torch.from_numpy(x)[None] / 2 for x in (outline.points, outline.edges))
    mouth = fit_mouth(points[:, :2], rows, (torch.arange(FINE.width) + 0.5) / 2, PLACES, FITTING)
    x, y = outline.points[2].astype(int)
    jaw, chin = np.flatnonzero(bare[min(y + 20, FINE.height - 1)]), np.flatnonzero(bare[:, x])
    if abs(mouth.frame(*points[0, 2])[0]) > MOST_TURN or not (len(jaw) and len(chin)):
        return None
    seam = curve(mouth.edges[:, 1].lerp(mouth.edges[:, 2], UPPER_SHARE), SEAM_PLACES)
    along = torch.complex(*(mouth.centre + mouth.offset(SEAM_PLACES, seam))[0, :, 0])
    wings = nose[nose.real.argmin()], nose[nose.real.argmax()]
    others = [complex(x, y), *wings, complex(x, chin[-1]), *(jaw[[0, -1]] + 1j * (y + 20))]
    marks = torch.tensor([*others, *(eye.mean() for eye in sides)], dtype=torch.complex64) / 2
    masks = np.array([bare, *(part_map == part for part in parts("skin", "mouth"))], np.float32)
    face, skin, teeth = torch.from_numpy(masks)[:, None, None]
    image = torch.from_numpy(picture).permute(2, 0, 1)[None] / 255
    return Sample(image, face, skin, teeth, mouth, torch.cat([along, marks]))


def collect(faces: Dataset, smiling: bool) -> Groups:
    """Women, then men, with a smile that shows teeth or else with shut lips at rest."""
    fitting = (faces.has("smile") == smiling) & (faces.has(OPEN_MOUTH) == smiling)
    groups: Groups = []
    for gender in ("female", "male"):
        groups.append(found := list[Sample]())
        for index in np.flatnonzero(fitting & (faces.has(gender) > 0)).tolist():
            if len(found) < MOST_FACES and (sample := _sample(faces, index)):
                found.append(sample)
    if not any(groups):
        raise ValueError(f"no frontal face is labelled as {'' if smiling else 'not '}smiling")
    return [group for group in groups if group]


def mean_of(groups: Groups, measure: Callable[[Sample], Tensor]) -> Tensor:
    """Each gender counts alike, or a smile would also bring what women, who smile more, have."""
    return torch.stack([torch.stack(list(map(measure, group))).mean(0) for group in groups]).mean(0)


def in_frame(maps: Tensor, mouth: Mouth, u: Tensor, v: Tensor) -> Tensor:
    x, y = (mouth.centre + mouth.offset(u, v)).split(1, dim=1)
    return look_up(maps, 2 * x / LOWER_FACE.width - 1, 2 * y / LOWER_FACE.height - 1)
