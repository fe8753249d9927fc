"""Reads the folders that `python -m dmit_core.train` writes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dmit_core.checkpoint import (
    INTERPRETER_FILE,
    MEANS_FILE,
    MOUTH_FILE,
    PARSER_FILE,
    READER_FILE,
    RECOGNISER_FILE,
    TRANSLATOR_FILE,
    Tensors,
    load_checkpoint,
    under,
)
from dmit_core.config import FrameRule, NetworkConfig
from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from engine.bundle import FaceLayout
from engine.bundle.trained import TrainedModel, build_helper, build_network, build_reader
from export.errors import ExportError


def read_run(folder: Path) -> TrainedModel:
    """The averaged weights in a folder that `python -m dmit_core.train` wrote."""
    tensors, about = load_checkpoint(folder / TRANSLATOR_FILE)
    config = build(NetworkConfig, about["recipe"]["network"])
    network = build_network(config, under("result.", tensors))
    details = about["groups"], about["size"], about["licence"]
    if frame := about.get("frame"):  # it was trained without a reader
        text = build(TextEncoding, about["text"]) if about["text"] else None
        return TrainedModel(network, *details, frame=build(FrameRule, frame), text=text)
    reader = face = None
    if (folder / READER_FILE).exists():
        tensors, reading = load_checkpoint(folder / READER_FILE)
        shape = {name: reading["recipe"][name] for name in ("width", "shrink")}
        shape |= {"domain_dim": config.domain_dim, "size": reading["size"]}
        reader = build_reader(shape, under("result.", tensors))
        face = FaceLayout(reading["landmarks"], reading["box"], shape)
    elif config.edits:
        raise ExportError(f"{folder} has no {READER_FILE}: train its reader stage too")
    return TrainedModel(network, *details, reader, face)


def add_retouching(model: TrainedModel, folder: Path) -> TrainedModel:
    """From a run of the faces-retouch recipe."""
    if not (model.face and model.network.config.edits and model.groups == FACE_GROUPS):
        raise ExportError("retouching needs a face model with an editing generator")
    names = PARSER_FILE, MEANS_FILE, MOUTH_FILE
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise ExportError(f"{folder} has no {missing[0]}: train every stage of faces-retouch")
    (parser, _), (means, _), (mouth, about) = (_load(folder / name) for name in names)
    weights = {f"parser.{name}": tensor for name, tensor in under("result.", parser).items()}
    weights["emphasis"] = torch.ones(len(FACE_DOMAINS))
    return _with_helper(model, "retouch", weights | means | under("result.", mouth), about)


def add_controls(model: TrainedModel, folder: Path) -> TrainedModel:
    """The stages that a run of the faces-controls recipe has trained."""
    if not (model.face and model.groups == FACE_GROUPS):
        raise ExportError("a recogniser or an interpreter needs a face model")
    paths = [folder / name for name in (RECOGNISER_FILE, INTERPRETER_FILE)]
    if not any(path.is_file() for path in paths):
        raise ExportError(f"{folder} has no {RECOGNISER_FILE} or {INTERPRETER_FILE}")
    for path in filter(Path.is_file, paths):
        tensors, about = _load(path)
        model = _with_helper(model, path.stem, under("result.", tensors), about)
    return model


def _load(path: Path) -> tuple[Tensors, dict[str, Any]]:
    try:
        return load_checkpoint(path)
    except ValueError as error:
        raise ExportError(str(error)) from error


def _with_helper(
    model: TrainedModel, name: str, weights: Tensors, about: dict[str, Any]
) -> TrainedModel:
    terms = about["licence"]
    licence = model.licence if terms in model.licence else f"{model.licence} {terms}"
    return replace(model, licence=licence, **{name: build_helper(name, weights)})
