"""Reads the folders that `python -m dmit_core.train` writes."""

from pathlib import Path

from dmit_core.checkpoint import READER_FILE, TRANSLATOR_FILE, load_checkpoint, under
from dmit_core.config import FrameRule, NetworkConfig
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from engine.bundle import FaceLayout
from engine.bundle.trained import TrainedModel, build_network, build_reader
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
