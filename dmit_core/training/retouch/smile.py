"""Measures the mean smile on real faces: how it moves and shades the skin, and its teeth."""

import torch
from torch import Tensor

from dmit_core.data.dataset import Dataset
from dmit_core.retouch import teeth
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.fitter import SHADOW
from dmit_core.retouch.maps import (
    box_blur,
    brightness,
    mean_under,
    positions,
    ramp,
    skin_light,
    warp,
)
from dmit_core.retouch.mean_smile import CELLS, CORNER, REACH, SHARES, proportions
from dmit_core.retouch.mouth import curve
from dmit_core.training.retouch.congeal import align, pattern
from dmit_core.training.retouch.samples import (
    SEAM_PLACES,
    Groups,
    Sample,
    collect,
    in_frame,
    mean_of,
)
from dmit_core.training.retouch.shades import regress

REACHES = 0.7, 1.5  # of the kernels that spread the landmarks' motion over the skin
# Ellipses, as a centre and half axes: where shading changes, a fold is drawn, and folds are erased.
SHADED, FOLD, UNFOLDED = (0, 0, 2.0, 1.9), (1.05, -0.2, 0.5, 1.05), (1.1, -0.1, 0.7, 1.1)
BROAD_DEPTH, FOLD_DEPTH, DIMPLE_DEPTH, DIMPLE_SIZE = 1.5, 1.2, 0.4, 0.12
HIGHLIGHTS = 0.55  # of their real strength. They depend on the lamp, and a wrong one looks painted
INCISORS, WHITENING = (slice(10, 18), slice(48, 80)), 1.1  # in the texture
DIMMING = 0.75  # of that in the data, where dark skin more often means a dim picture than elsewhere
SHARPENING = 0.6  # makes up for the blur of a mean
THROAT, UNKNOWN_SHARE = (0.25, 0.1, 0.1), 0.04  # what the texture fades to, where few mouths reach


@torch.no_grad()
def fit_smile(expression: Expression, faces: Dataset) -> None:
    """Fills the buffers. The tracer must have been trained."""
    mean, groups = expression.mean, (collect(faces, False), collect(faces, True))
    resting, smiling = groups
    mean.opening.copy_(mean_of(smiling, lambda s: s.mouth.edges[0, 2] - s.mouth.edges[0, 1]))
    mean.opening[1::2] = 0
    shapes, last = [mean_of(group, _shape) for group in groups], SEAM_PLACES.numel() - 1
    unit = (shapes[0][last] - shapes[0][0]).real / 2
    for row, group in enumerate(groups):
        left, right = shapes[row][[0, last]]
        source, target = (
            torch.complex(z.real / ((right - left).real / 2), z.imag / unit)
            for z in (shape - (left + right) / 2 for shape in (shapes[row], shapes[1 - row]))
        )
        motion = _motion(source, target)
        mean.motion[row] = (motion + motion.flip(2) * torch.tensor([[[-1]], [[1]]])) / 2
        mean.proportions[row] = mean_of(group, lambda sample: proportions(sample.mouth)[0])
    mean.shading.copy_(_shading(expression, resting, smiling))
    _fit_teeth(expression.teeth, [sample for group in smiling for sample in group])


def _shape(sample: Sample) -> Tensor:
    """The landmarks, measured from between the eyes and in half their distance."""
    left, right = sample.marks[-2:]
    return (2 * sample.marks - left - right) / (right - left)


def _places() -> tuple[Tensor, Tensor]:
    x, y = positions(torch.empty(1, 1, CELLS, CELLS))
    u, v = (REACH * (2 * p / CELLS - 1) for p in torch.broadcast_tensors(x, y))
    return u[None, None], v[None, None]


def _motion(source: Tensor, target: Tensor) -> Tensor:
    """(2, cells, cells), by Gaussian process regression on the landmarks, in the source's frame."""

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        squares = (a[:, None] - b).abs().square()
        return torch.stack([(-squares / reach**2 / 2).exp() for reach in REACHES]).sum(0)

    weights = torch.linalg.solve(
        kernel(target, target) + 0.002 * torch.eye(len(target)), torch.view_as_real(source - target)
    )
    u, v = _places()
    return (kernel(torch.complex(u, v).flatten(), target) @ weights).T.view(2, *u.shape[2:])


def _shading(expression: Expression, resting: Groups, smiling: Groups) -> Tensor:
    """What the skin of the mean real smile has, and that of the mean moved face lacks."""
    u, v = _places()
    outward, up = (CORNER * share for share in SHARES[0])

    def moved(sample: Sample) -> Tensor:
        small = torch.cat([sample.picture, sample.skin], 1)[:, :, ::2, ::2]
        flow = expression(small[:, :3], torch.eye(2)[:1], torch.zeros(1, 1)).flow
        return in_frame(warp(small, flow), sample.mouth, u * (1 + outward), v - up)

    def real(sample: Sample) -> Tensor:
        return in_frame(torch.cat([sample.picture, sample.skin], 1), sample.mouth, u, v)

    def skin(views: Tensor) -> Tensor:
        colours, known = views.split(3, dim=1)
        colours = colours / (2 * mean_under(colours, known) + 0.01)
        logs = (_mean_colour(torch.cat([colours, known], dim=1), 0.5) + 0.04).log()
        return torch.cat([logs, known.mean(0, True)], dim=1)

    reals = [_both_sides(list(map(real, group))) for group in smiling]
    theirs = torch.stack(list(map(skin, reals))).mean(0)
    ours = torch.stack([skin(_both_sides(list(map(moved, group)))) for group in resting]).mean(0)
    u, v = u[..., CELLS // 2 :], v[..., CELLS // 2 :]
    known = ramp(torch.minimum(ours[:, 3:], theirs[:, 3:]), 0.3, 0.9)
    known = known * _around(u, v, SHADED)
    change = theirs[:, :3] - ours[:, :3]
    broad = box_blur(known * (change - mean_under(change, known)), 3)

    # The mean blurs the fold from the nose to the mouth, so that is taken from faces that agree.
    zone = _around(u, v, FOLD)
    part = slice(None), slice(None), slice(CELLS // 4, -CELLS // 4), slice(CELLS // 3)
    views, fold = torch.cat(reals)[part], torch.zeros_like(zone)
    views[:, 3:] = (box_blur(views[:, 3:], 3) > 0.99) * zone[part]
    fold[part] = pattern(align(views, 9, (0.045, 0.03), 0.06), 9).mean(0, True)
    dimple = (-((u - 1).square() + v.square()) / DIMPLE_SIZE**2).exp()
    fine = (FOLD_DEPTH * fold - DIMPLE_DEPTH * dimple) * torch.tensor(SHADOW)[:, None, None]
    added = BROAD_DEPTH * broad + fine
    added = added * torch.where(brightness(added) > 0, HIGHLIGHTS, 1)
    halves = torch.cat(
        [torch.cat([added, 0 * zone], 1), torch.cat([-broad, 0.8 * _around(u, v, UNFOLDED)], 1)]
    )
    return torch.cat([halves.flip(3), halves], dim=3)


def _around(u: Tensor, v: Tensor, ellipse: tuple[float, ...]) -> Tensor:
    middle, level, half_width, half_height = ellipse
    return ramp(((u - middle) / half_width).square() + ((v - level) / half_height).square(), 1, 0.5)


def _both_sides(views: list[Tensor]) -> Tensor:
    """The right half of each face, and its left half mirrored."""
    return torch.cat([*views, *(view.flip(3) for view in views)])[..., CELLS // 2 :]


def _mean_colour(views: Tensor, unknown: float | Tensor) -> Tensor:
    colours, weights = views.split(3, dim=1)
    prior = UNKNOWN_SHARE * len(views)
    return ((colours * weights).sum(0, True) + prior * unknown) / (weights.sum(0, True) + prior)


def _fit_teeth(model: teeth.Teeth, samples: list[Sample]) -> None:
    """From the wider half of the smiles, which show where the teeth end."""
    samples = sorted(samples, key=lambda sample: -sample.teeth.sum())[: (len(samples) + 1) // 2]
    x, y = torch.broadcast_tensors(*positions(model.texture))
    u, depth = (2 * x / teeth.SIZE[1] - 1)[None, None], teeth.TOP + teeth.DEPTH * y / teeth.SIZE[0]

    def view(sample: Sample) -> Tensor:
        v = depth + curve(sample.mouth.edges[:, 1], u)
        return in_frame(torch.cat([sample.picture, sample.teeth], dim=1), sample.mouth, u, v)

    views = torch.cat(list(map(view, samples)))
    lights = torch.cat([skin_light(sample.picture, sample.bare) for sample in samples])
    colours = views[:, :3, *INCISORS].mean((2, 3), keepdim=True) + 0.01
    logs = (WHITENING * colours).flatten(1).log()
    logs -= (1 - DIMMING) * (logs.mean(1, keepdim=True) - logs.mean())
    model.lighting.copy_(regress(lights, logs))
    views[:, :3] /= colours
    views = align(views, 9, (0.03, 0.06), 0.12, symmetric=True)
    texture = _mean_colour(views, torch.tensor(THROAT)[:, None, None])
    model.texture.copy_(texture + SHARPENING * (texture - box_blur(texture, 5)))
