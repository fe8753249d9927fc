"""The stage that trains the expression's fitter and the detail network."""

import copy
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.checkpoint import Tensors, under
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.pretrained import download_resnet18
from dmit_core.retouch import detail
from dmit_core.retouch.detail import Detail
from dmit_core.retouch.expression import Expression
from dmit_core.retouch.maps import enlarge, look_up, positions
from dmit_core.training.backbone import Backbone
from dmit_core.training.critics import shifted
from dmit_core.training.crops import to_pictures
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch.mouth_batches import MouthBatch, MouthSampler
from dmit_core.training.retouch.mouth_critic import MouthCritic
from dmit_core.training.retouch.samples import FINE
from dmit_core.training.stage import Stage

ROWS, COLUMNS = slice(40, 112), slice(32, 128)  # of the lower face's view, that are judged
AVERAGE_STEPS, SHIFT = 300, 4
# The discriminator asks for deeper folds and rougher teeth than look right on a large portrait, so
# the result takes only a share of what these last layers add.
HEADS = "expression.fitter.broad.", "expression.fitter.shade.", "detail.head.1."
RESTRAINT = 0.5


class Mouths(nn.Module):
    """Both networks, and what the engine does between them."""

    def __init__(self, expression: Expression) -> None:
        super().__init__()
        self.expression, self.detail = expression, Detail()

    def forward(self, batch: MouthBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The judged window, the detail that was added to it, and the fitter's correction."""
        source, amounts = batch.source / 2 + 0.5, batch.labels
        edit = self.expression(F.avg_pool2d(source, 2), amounts, amounts[:, 1:])
        assert not (edit.flow is None or edit.cover is None or edit.correction is None)
        layers = torch.cat([edit.tint, edit.cover, 2 * edit.flow], dim=1)[:, :, ROWS, COLUMNS]
        tint, cover, flow = enlarge(layers, 2).split([3, 1, 2], dim=1)
        warped = _window(source, flow)
        edited = warped + tint - cover * (warped - enlarge(F.avg_pool2d(warped, 2), 2))
        top, bottom = (2 * (row - ROWS.start) for row in (detail.ROWS.start, detail.ROWS.stop))
        added = self.detail(edited[:, :, top:bottom], edit.guide, self.expression.teeth).tint
        edited = edited + F.pad(added, (0, 0, top, edited.shape[2] - bottom))
        return edited.clamp(0, 1), added, edit.correction


class MouthStage(Stage):
    def __init__(
        self, faces: Dataset, schedule: Schedule, machine: Machine, expression: Expression
    ) -> None:
        """`expression` has its tracer and its means."""
        super().__init__(machine)
        self.draw = MouthSampler(faces, schedule.batch).draw
        self.model = Mouths(expression)
        expression.tracer.eval().requires_grad_(False)
        self.result: Mouths = copy.deepcopy(self.model).eval().requires_grad_(False)  # an average
        rng = np.random.default_rng(schedule.seed)
        examples = torch.cat([_real_windows(self.draw(rng)) for _ in range(8)])
        self.critic = MouthCritic(Backbone(faces.backbone or download_resnet18()), examples)
        machine.place(self)
        self.optimisers = [
            torch.optim.Adam(weights, schedule.learning_rate, (0.3, 0.99), fused=True)
            for network in (self.model, self.critic)
            for weights in [[weight for weight in network.parameters() if weight.requires_grad]]
        ]

    def losses(self, batch: MouthBatch) -> Tensors:
        windows, added, maps = self.model(batch)
        # The discriminator's strides fall anywhere, so that no pattern can rely on them.
        pair = shifted([_real_windows(batch), 2 * windows - 1], SHIFT)
        with self.machine.autocast():
            terms = self.critic(*pair, batch.labels)
        move, shade = maps[:, :2], maps[:, -2:]
        return terms | {
            "move": 1.5 * move.square().mean() + 150 * _roughness(move),
            "shade": 2 * shade.square().mean() + 40 * _roughness(shade),
            "fit": 0.3 * maps.square().mean() + 30 * _roughness(maps),
            "detail": 2500 * added.square().mean(),
        }

    def update(self, index: int) -> None:
        super().update(index)
        with torch.no_grad():
            for name, mean in self.result.named_parameters():
                share = RESTRAINT if name.startswith(HEADS) else 1
                weight = share * self.model.get_parameter(name)
                mean.lerp_(weight, 1 / min(1 + index / 4, AVERAGE_STEPS))

    def start_from(self, tensors: Tensors, source: Path) -> None:
        """The tracer and the means stay this run's own."""
        weights = under("result.", tensors)
        if not under("detail.", weights):
            raise ValueError(f"{source} holds another network than the recipe's")
        for mouths, name in product((self.model, self.result), ("expression.fitter", "detail")):
            mouths.get_submodule(name).load_state_dict(under(f"{name}.", weights))

    @torch.no_grad()
    def preview(self) -> Picture:
        """A row for each batch: its edited mouths."""
        rng = np.random.default_rng(0)
        rows = (self.result(self.machine.receive(self.draw(rng)))[0] for _ in range(5))
        return np.concatenate([np.concatenate(to_pictures(2 * row - 1), axis=1) for row in rows])


def _window(pictures: Tensor, flow: Tensor) -> Tensor:
    x, y = positions(flow)
    x, y = x + 2 * COLUMNS.start + flow[:, :1], y + 2 * ROWS.start + flow[:, 1:]
    return look_up(pictures, 2 * x / FINE.width - 1, 2 * y / FINE.height - 1)


def _real_windows(batch: MouthBatch) -> Tensor:
    """Resampled as an edited face is, or their sharpness alone would give them away."""
    size = 2 * (ROWS.stop - ROWS.start), 2 * (COLUMNS.stop - COLUMNS.start)
    shifts = torch.rand(len(batch.real), 2, 4, 4, device=batch.real.device)
    return _window(batch.real, F.interpolate(2 * shifts - 1, size, mode="bilinear"))


def _roughness(maps: Tensor) -> Tensor:
    return maps.diff(dim=2).square().mean() + maps.diff(dim=3).square().mean()
