"""Reads the folders that `python -m dmit_core.train` writes."""

from dataclasses import replace
from pathlib import Path

import torch

from dmit_core.checkpoint import (
    MEANS_FILE,
    MOUTH_FILE,
    PARSER_FILE,
    READER_FILE,
    TRANSLATOR_FILE,
    load_checkpoint,
    under,
)
from dmit_core.config import FrameRule, NetworkConfig
from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from engine.bundle import FaceLayout
from engine.bundle.trained import TrainedModel, build_network, build_reader, build_retoucher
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
    try:
        (parser, _), (means, _), (mouth, about) = (load_checkpoint(folder / name) for name in names)
    except ValueError as error:
        raise ExportError(str(error)) from error
    weights = {f"parser.{name}": tensor for name, tensor in under("result.", parser).items()}
    weights["emphasis"] = torch.ones(len(FACE_DOMAINS))
    retouch = build_retoucher(weights | means | under("result.", mouth))
    terms = about["licence"]
    licence = model.licence if terms in model.licence else f"{model.licence} {terms}"
    return replace(model, retouch=retouch, licence=licence)
