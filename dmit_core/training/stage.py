"""What the loop trains: networks, their optimisers, and one step of learning."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dmit_core.checkpoint import Tensors, under
from dmit_core.data.dataset import Picture
from dmit_core.training.distributed import average_gradients
from dmit_core.training.machine import Machine


class Stage(nn.Module, ABC):
    """`result` is the network to export. `draw` makes a batch, a named tuple of tensors."""

    result: nn.Module
    optimisers: list[torch.optim.Optimizer]
    draw: Callable[[np.random.Generator], Any]

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.scaler = torch.GradScaler(machine.device.type, enabled=machine.precision == "fp16")
        self._differentiate = machine.repeated(self._find_gradients)

    @abstractmethod
    def losses(self, batch: Any) -> Tensors:
        """Weighted. A step descends their sum."""

    def start_from(self, tensors: Tensors, source: Path) -> None:
        """Take over the weights of another run."""
        try:
            self.result.load_state_dict(under("result.", tensors))
        except RuntimeError as error:
            raise ValueError(f"{source} holds another network than the recipe's") from error

    def preview(self) -> Picture | None:
        return None

    def update(self, index: int) -> None:
        for optimiser in self.optimisers:
            self.scaler.step(optimiser)

    def step(self, index: int, batch: Any) -> Tensors:
        losses = self._differentiate(self.machine.receive(batch))
        average_gradients(self)
        self.update(index)
        self.scaler.update()
        return losses

    def _find_gradients(self, batch: Any) -> Tensors:
        losses = self.losses(batch)
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def snapshot(self) -> Tensors:
        """Everything that the next step depends on."""
        state = dict(self.state_dict())
        for number, optimiser in enumerate(self.optimisers):
            for weight, moments in optimiser.state_dict()["state"].items():
                state |= {f"optimiser{number}.{weight}.{name}": v for name, v in moments.items()}
        return state | {f"scaler.{k}": torch.tensor(v) for k, v in self.scaler.state_dict().items()}

    def restore(self, tensors: Tensors) -> None:
        extras = ("optimiser", "scaler.")
        self.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(extras)})
        if scaling := under("scaler.", tensors):
            self.scaler.load_state_dict({name: value.item() for name, value in scaling.items()})
        for number, optimiser in enumerate(self.optimisers):
            weights: list[Tensor] = optimiser.param_groups[0]["params"]
            moments: dict[int, Tensors] = defaultdict(dict)
            for key, value in under(f"optimiser{number}.", tensors).items():
                position, name = key.split(".")
                weight = weights[int(position)]
                # Fused Adam walks memory, so a moment needs its weight's own layout.
                moments[int(position)][name] = (
                    value if name == "step" else torch.empty_like(weight).copy_(value)
                )
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
