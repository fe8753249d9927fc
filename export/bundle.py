"""Turns a checkpoint into a bundle that is validated against PyTorch."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dmit_core.checkpoint import TRANSLATOR_FILE
from dmit_core.domains import GROUP, check_domain_names
from engine.bundle import (
    MANIFEST_FILE,
    RANGES_FILE,
    Bundle,
    bundled_models,
    open_bundle,
    write_manifest,
)
from engine.bundle.trained import TrainedModel, read_bundle
from engine.errors import UsageError, one_line
from export.authors import read_authors, saved_epochs
from export.errors import ExportError
from export.runs import read_run
from export.tracing import write_graphs
from export.verify import verify


def is_bundle(source: str) -> bool:
    return source in bundled_models() or Path(source, MANIFEST_FILE).is_file()


def read_checkpoint(source: str, epoch: str | None = None) -> TrainedModel:
    """A training run, a folder in the authors' format, a bundle, or a bundled model's name."""
    path = Path(source)
    folder = path.parent if path.name == TRANSLATOR_FILE and path.is_file() else path
    try:
        if is_bundle(source):
            return read_bundle(open_bundle(source))
        if (folder / TRANSLATOR_FILE).is_file():
            return read_run(folder)
    except (KeyError, TypeError, ValueError) as error:
        raise ExportError(f"cannot read {source}: {one_line(error)}") from error
    if saved_epochs(folder):
        return read_authors(folder, epoch)
    if not path.exists():
        raise ExportError(f"{source}: no such folder")
    raise ExportError(
        f"{source} is not a checkpoint: give a folder with {TRANSLATOR_FILE},"
        f" {MANIFEST_FILE} or dec_<epoch>.pth"
    )


def name_domains(model: TrainedModel, names: list[str]) -> TrainedModel:
    """Name the entries of the domain vector, as alternatives to each other."""
    count = model.network.config.domain_dim
    if model.face or model.text:
        raise UsageError("this model's domains cannot be named: they are a face's, or sentences")
    if len(names) != count or len({name.lower() for name in names}) != count:
        raise UsageError(f"the checkpoint has {count} domains: give {count} different names")
    try:
        check_domain_names(names)
    except ValueError as error:
        raise UsageError(str(error)) from error
    return replace(model, groups={GROUP: names})


def add_caveats(model: TrainedModel, entries: list[str]) -> TrainedModel:
    """Each entry is DOMAIN=TEXT."""
    caveats, domains = dict(model.caveats), model.manifest().domains
    for entry in entries:
        domain, _, text = (part.strip() for part in entry.partition("="))
        if domain not in domains or not text:
            raise UsageError(f"a caveat is DOMAIN=TEXT for one of {domains}, not {entry!r}")
        caveats[domain] = text
    return replace(model, caveats=caveats)


def check_destination(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / MANIFEST_FILE).is_file():
        raise ExportError(f"{folder} exists and is not a bundle: give another output")
    if not overwrite:
        raise ExportError(f"{folder} exists; give --overwrite to replace it")


def write_bundle(
    model: TrainedModel, folder: Path, *, overwrite: bool = False, calibration: Path | None = None
) -> dict[str, float]:
    """Returns how far each backend was from PyTorch. Nothing is written if one is too far."""
    check_destination(folder, overwrite)
    nearest = next(parent for parent in folder.resolve().parents if parent.exists())
    with TemporaryDirectory(prefix=".partial-", dir=nearest) as name:
        staged = Path(name)
        write_graphs(model, staged)
        bundle = _describe(model, staged)
        differences = verify(model, bundle)
        if calibration:
            from export.calibrate import calibrate  # a GPU machine may have no OpenVINO

            ranges, check = calibrate(model, bundle, calibration)
            bundle = _describe(replace(model, ranges=ranges, int8=check), staged)
        # File by file, so that whatever else the user keeps in an old bundle stays.
        folder.mkdir(parents=True, exist_ok=True)
        for file in [*bundle.manifest.files, MANIFEST_FILE]:
            (staged / file).replace(folder / file)
    return differences


def _describe(model: TrainedModel, folder: Path) -> Bundle:
    (folder / RANGES_FILE).write_text(json.dumps(model.ranges, separators=(",", ":")) + "\n")
    write_manifest(folder, model.manifest())
    return replace(open_bundle(folder), identity=None)
