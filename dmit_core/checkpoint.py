"""Checkpoints: tensors and a JSON description in one safetensors file, so loading runs no code."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

FORMAT_VERSION = 1
TRANSLATOR_FILE, READER_FILE = "translator.safetensors", "reader.safetensors"
PARSER_FILE, LIPS_FILE = "parser.safetensors", "lips.safetensors"
MEANS_FILE, MOUTH_FILE = "means.safetensors", "mouth.safetensors"
RECOGNISER_FILE, INTERPRETER_FILE = "recogniser.safetensors", "interpreter.safetensors"
WEIGHTS_FILE = "weights.safetensors"  # a bundle's

Tensors = dict[str, Tensor]


def save_checkpoint(path: Path, tensors: Tensors, description: dict[str, Any]) -> None:
    metadata = {"dmit": json.dumps({"format_version": FORMAT_VERSION, **description})}
    partial = path.with_name(f"{path.name}.partial")
    save_file({name: t.detach().contiguous() for name, t in tensors.items()}, partial, metadata)
    with partial.open("r+b") as file:  # or a power cut could leave the new name on no data
        os.fsync(file.fileno())
    partial.replace(path)


def load_checkpoint(path: Path) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["dmit"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a DMIT checkpoint: {error}") from error
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}; this release reads {FORMAT_VERSION}")
    return tensors, description


def under(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors whose names begin with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
