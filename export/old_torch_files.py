"""Reads weights that PyTorch saved before 1.6, as the authors' were, without running their code.

PyTorch now opens that format only by running it. It is five pickles, the fourth of which has the
tensors' shapes, and then each storage's length and values.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {"Float": "<f4", "Half": "<f2", "Double": "<f8", "Long": "<i8"}


def _view(storage: tuple[str, str], offset: int, shape: Any, strides: Any, *_: object) -> Any:
    return storage, offset, shape, strides


class _Plain(pickle.Unpickler):
    """It builds dictionaries and descriptions of tensors, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        known: dict[str, Any] = {f"torch.{k}Storage": dtype for k, dtype in STORAGES.items()}
        known |= {"collections.OrderedDict": OrderedDict}
        # A function of its own each time, since a pickle can set a function's attributes.
        known |= {"torch._utils._rebuild_tensor_v2": lambda *parts: _view(*parts)}
        return known[f"{module}.{name}"]

    def persistent_load(self, identity: Any) -> tuple[str, str]:
        _, dtype, key, *_ = identity
        return key, dtype


def read_old_weights(path: Path) -> dict[str, Tensor]:
    """A file that is anything else can raise any error."""
    with path.open("rb") as file:
        magic, _, _, views, keys = (_Plain(file).load() for _ in range(5))
        if magic != MAGIC:
            raise ValueError("it is not a PyTorch file")
        types, storages = dict(storage for storage, *_ in views.values()), {}
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * np.dtype(types[key]).itemsize
            if size > path.stat().st_size - file.tell():
                raise ValueError("it is cut short")
            storages[key] = torch.tensor(np.frombuffer(file.read(size), types[key]))
    return {
        name: storages[key].as_strided(shape, strides, offset)
        for name, ((key, _), offset, shape, strides) in views.items()
    }
