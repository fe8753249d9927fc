"""Reads checkpoints that the DMIT authors' code saves, without running code from them."""

import re
import zipfile
from pathlib import Path

import torch
from torch import Tensor

from dmit_core.config import NetworkConfig
from engine.bundle.trained import TrainedModel, build_network
from export.errors import ExportError
from export.old_torch_files import read_old_weights

NETWORKS = ("enc_content", "enc_style", "dec")

Weights = dict[str, Tensor]


def saved_epochs(folder: Path) -> list[str]:
    return sorted(path.stem.removeprefix("dec_") for path in folder.glob("dec_*.pth"))


def read_authors(folder: Path, epoch: str | None = None) -> TrainedModel:
    epochs = saved_epochs(folder)
    epoch = epoch or (epochs[0] if len(epochs) == 1 else "latest")
    if epoch not in epochs:
        raise ExportError(f"{folder} has no epoch {epoch}: pick one of {', '.join(epochs)}")
    content, style, decoder = (_load(folder / f"{name}_{epoch}.pth") for name in NETWORKS)
    _refuse_other_options(decoder)
    try:
        config = _read_config(content, style, decoder)
        weights = (
            _content_encoder(content, config)
            | _style_encoder(style, config)
            | _generator(decoder, config)
        )
    except (KeyError, IndexError) as error:
        raise ExportError(f"{folder} is not a DMIT checkpoint: it lacks {error}") from error
    if unused := [*content, *style, *decoder]:
        raise ExportError(f"{folder} has a weight that DMIT does not use: {unused[0]}")
    return TrainedModel(build_network(config, weights))


def _load(path: Path) -> Weights:
    if not path.is_file():
        raise ExportError(f"{path} is missing")
    try:
        if zipfile.is_zipfile(path):
            state = torch.load(path, map_location="cpu", weights_only=True)
        else:
            state = read_old_weights(path)
        weights = {name.removeprefix("module."): value.float() for name, value in state.items()}
        return _fold_spectral_norm(weights)
    except Exception as error:  # a damaged pickle can raise anything
        raise ExportError(f"{path} is damaged, or holds more than plain weights") from error


def _fold_spectral_norm(weights: Weights) -> Weights:
    for layer in [name.removesuffix("_orig") for name in weights if name.endswith("weight_orig")]:
        weight, u, v = (weights.pop(f"{layer}_{part}") for part in ("orig", "u", "v"))
        rows = weight.transpose(0, 1) if "trConv" in layer else weight
        weights[layer] = weight / (u @ rows.flatten(1) @ v)
    return weights


def _refuse_other_options(decoder: Weights) -> None:
    names = " ".join(decoder)
    if "running_mean" in names:
        raise ExportError("the checkpoint uses the cbbn norm; only cbin is supported")
    if ".n1." in names and "ConBias" not in names:
        raise ExportError("the checkpoint uses the adain norm; only cbin is supported")
    if ".upsample." in names and "trConv" not in names:
        kernel = next(w for name, w in decoder.items() if ".upsample." in name and w.ndim == 4)
        mode = "pixelshuffle" if kernel.shape[0] > kernel.shape[1] else "nearest"
        raise ExportError(f"the checkpoint uses {mode} upsampling; only transpose is supported")


def _widths(weights: Weights, pattern: str) -> tuple[int, ...]:
    """The output channels of each layer that matches, in the order of the layers' numbers."""
    matches = (match for name in weights if (match := re.fullmatch(pattern, name)))
    return tuple(len(weights[match[0]]) for match in sorted(matches, key=lambda m: int(m[1])))


def _read_config(content: Weights, style: Weights, decoder: Weights) -> NetworkConfig:
    style_dim = len(style["fc.weight"])
    return NetworkConfig(
        domain_dim=decoder["decode.0.n1.ConBias.0.weight"].shape[1] - style_dim,
        style_dim=style_dim,
        widths=_widths(content, r"encode\.(\d+)\.conv\.weight"),
        content_blocks=len(_widths(content, r"encode\.(\d+)\.encode\.0\.conv\.weight")),
        generator_blocks=len(_widths(decoder, r"decode\.(\d+)\.c1\.conv\.weight")),
        style_widths=_widths(style, r"encode\.(\d+)(\.shortcut\.1)?\.conv\.weight"),
    )


def _take(weights: Weights, network: str, layers: dict[str, str]) -> Weights:
    """Move each of their layers, keyed by our name for it, out of `weights`."""
    taken = {}
    for ours, theirs in layers.items():
        taken[f"{network}.{ours}.weight"] = weights.pop(f"{theirs}.weight")
        if f"{theirs}.bias" in weights:
            taken[f"{network}.{ours}.bias"] = weights.pop(f"{theirs}.bias")
    return taken


def _content_encoder(weights: Weights, config: NetworkConfig) -> Weights:
    downs = len(config.widths)
    layers = {f"{i}.conv": f"encode.{i}.conv" for i in range(downs)}
    for i in range(downs, downs + config.content_blocks):
        layers[f"{i}.first.conv"] = f"encode.{i}.encode.0.conv"
        layers[f"{i}.second.conv"] = f"encode.{i}.encode.1.conv"
    return _take(weights, "content_encoder", layers)


def _style_encoder(weights: Weights, config: NetworkConfig) -> Weights:
    layers = {"stem": "encode.0.conv", "mean": "fc", "log_variance": "fcVar"}
    for i in range(len(config.style_widths) - 1):
        layers[f"blocks.{i}.first.conv"] = f"encode.{i + 1}.encode.2.conv"
        layers[f"blocks.{i}.second"] = f"encode.{i + 1}.encode.3.conv"
        layers[f"blocks.{i}.shortcut"] = f"encode.{i + 1}.shortcut.1.conv"
    return _take(weights, "style_encoder", layers)


def _generator(weights: Weights, config: NetworkConfig) -> Weights:
    blocks, ups = config.generator_blocks, len(config.widths) - 1
    layers = {"head": f"decode.{blocks + ups}.conv"}
    taken = {}
    for i in range(blocks):
        layers[f"blocks.{i}.first.conv"] = f"decode.{i}.c1.conv"
        layers[f"blocks.{i}.second.conv"] = f"decode.{i}.c2.conv"
    for i in range(ups):
        theirs = f"decode.{blocks + i}.upsample"
        layers[f"ups.{i}.conv"] = f"{theirs}.trConv"
        taken[f"generator.ups.{i}.scale"] = weights.pop(f"{theirs}.norm.weight")
        taken[f"generator.ups.{i}.shift"] = weights.pop(f"{theirs}.norm.bias")
    norms = [f"decode.{i}.{norm}.ConBias.0" for i in range(blocks) for norm in ("n1", "n2")]
    for part in ("weight", "bias"):
        taken[f"generator.biases.{part}"] = torch.cat([weights.pop(f"{n}.{part}") for n in norms])
    return taken | _take(weights, "generator", layers)
