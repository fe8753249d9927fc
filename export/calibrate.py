"""Calibrates a bundle for INT8 on the user's pictures, and measures what that loses."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from dmit_core.data.dataset import pictures_under
from engine import Translator
from engine.backends.base import Backend
from engine.backends.openvino import winograd
from engine.backends.openvino.backend import OpenVinoBackend
from engine.bundle import INT8_PSNR, Bundle, Int8Check, Ranges
from engine.bundle.tasks import Task
from engine.bundle.trained import TrainedModel
from engine.errors import InputError
from engine.media.images import eight_bits, format_of_ending, read_image
from engine.support.arrays import Array
from export.errors import ExportError
from export.observer import Observer

MIN_PICTURES, USUAL_PICTURES = 6, 48
MAX_PIXELS = 360 * 128**2  # of all pictures together, at the model's size
TRIAL_PIXELS = 4 * 128**2  # that each layer's sensitivity is measured on
HEADROOMS = 1.0, 1.15, 1.3  # a wider range clips less of a new picture, and rounds more coarsely
MARGIN = 1.0  # dB, for the pictures that calibration has not seen
WINOGRAD_PSNR = 42.0  # what has to be left after the faster, noisier form of INT8
WEIGHT_BITS = 7  # the fewest that any CPU uses, so that the check holds on all of them


def calibrate(model: TrainedModel, bundle: Bundle, folder: Path) -> tuple[Ranges, Int8Check]:
    bundle, pictures = replace(bundle, identity=None), _read_pictures(bundle, folder)
    measured, tuning, held_out = (pictures[first::3] for first in range(3))
    with closing(Observer(model)) as observer:
        _translate(observer, bundle, measured)
    with closing(OpenVinoBackend(bundle, "fp32")) as backend:
        ranges = _robust_ranges(bundle, observer, tuning, _translate(backend, bundle, tuning)[0])
        exact, domains = _translate(backend, bundle, held_out)
        rough = _translate_int8(bundle, ranges, held_out)
        change = None
        if model.face:
            read = (backend.run(Task.READ, {"image": x})["present"] for x in (exact, rough))
            before, after = ((reading * domains).sum(1).mean() for reading in read)
            change = round(float(after - before), 4)
    psnr = 10 * np.log10(255**2 / max(_error(exact, rough), 1e-4))
    return ranges, Int8Check(len(held_out), round(float(psnr), 1), change, WEIGHT_BITS)


def _robust_ranges(
    bundle: Bundle, observer: Observer, pictures: list[Array], exact: Array
) -> Ranges:
    """Without the layers that cost the most accuracy for their work, until the rest is enough."""

    def error(ranges: Ranges, count: int = len(pictures)) -> float:
        return _error(exact[:count], _translate_int8(bundle, ranges, pictures[:count]))

    allowed = _allowed_error(INT8_PSNR + MARGIN)
    total, headroom = min((error(_direct(observer.ranges(h))), h) for h in HEADROOMS)
    if total <= allowed:
        return with_winograd(observer.ranges(headroom), error)
    ranges = _direct(observer.ranges(headroom))
    count = max(2, TRIAL_PIXELS // bundle.manifest.size**2)
    alone = {name: error({name: ends}, count) for name, ends in ranges.items()}
    noise = {name: value - min(alone.values()) for name, value in alone.items()}
    ranked = sorted(ranges, key=lambda name: noise[name] / observer.work[name])
    while total > allowed and len(ranked) > 1:
        ranked.pop()
        total = error({name: ranges[name] for name in ranked})
    return {name: ends for name, ends in ranges.items() if name in ranked}


def _direct(ranges: Ranges) -> Ranges:
    return {k: ends for k, ends in ranges.items() if not k.endswith(winograd.RANGES_SUFFIX)}


def with_winograd(ranges: Ranges, error: Callable[[Ranges], float]) -> Ranges:
    """In as many layers as the pictures can bear, from the first on."""
    direct = _direct(ranges)
    names = [name for name in ranges if name not in direct]

    def without(count: int) -> Ranges:
        return direct | {name: ranges[name] for name in names[: len(names) - count]}

    def is_enough(count: int) -> bool:
        return error(without(count)) <= _allowed_error(WINOGRAD_PSNR)

    if not names or is_enough(0):
        return ranges
    return without(bisect_left(range(len(names)), True, 1, key=is_enough))


def _allowed_error(psnr: float) -> float:
    return 255**2 / 10 ** (psnr / 10)


def _error(exact: Array, rough: Array) -> float:
    return float(np.mean((exact.astype(np.float32) - rough) ** 2))


def _translate_int8(bundle: Bundle, ranges: Ranges, pictures: list[Array]) -> Array:
    with closing(OpenVinoBackend(replace(bundle, ranges=ranges), "int8", WEIGHT_BITS)) as backend:
        return _translate(backend, bundle, pictures)[0]


def _translate(backend: Backend, bundle: Bundle, pictures: list[Array]) -> tuple[Array, Array]:
    """The results and their domains: each domain in turn, in own and in random styles."""
    manifest, rng, edits = bundle.manifest, np.random.default_rng(0), list[Any]()
    for index in range(len(pictures)):
        turn, column = divmod(index, manifest.domain_dim)
        vector = np.eye(manifest.domain_dim)[column]
        if manifest.text or manifest.domain_dim > len(pictures):
            vector = rng.normal(size=manifest.domain_dim) / manifest.domain_dim**0.5
        domain = manifest.domains[column] if manifest.domains else vector
        edits.append({"domain": domain, "style": "random" if turn % 2 else "keep", "seed": index})
    translator = Translator(bundle, backend=backend)
    side = len(pictures[0])
    results = [
        translator.translate(p, region="frame", max_size=side, **e)
        for p, e in zip(pictures, edits, strict=True)
    ]
    return np.stack(results), np.stack([translator.prepare(**edit).domain_of(0) for edit in edits])


def _read_pictures(bundle: Bundle, folder: Path) -> list[Array]:
    """As the networks will see them: aligned faces, or the middle of each frame."""
    if not folder.is_dir():
        raise ExportError(f"{folder}: no such folder")
    manifest = bundle.manifest
    size = manifest.frame.size if manifest.frame else manifest.size
    files = [file for file in pictures_under(folder) if format_of_ending(file)]
    order = np.random.default_rng(0).permutation(len(files))
    with Translator(bundle.folder, backend="openvino", precision="fp32") as translator:
        views = (view for i in order for view in _views(translator, _read(files[i]), size))
        pictures = list(islice(views, max(USUAL_PICTURES, MAX_PIXELS // size**2)))
    if len(pictures) < MIN_PICTURES:
        kind = "faces" if manifest.face else "pictures"
        raise ExportError(f"{folder} has {len(pictures)} {kind}; calibration needs {MIN_PICTURES}")
    return pictures


def _read(path: Path) -> Array:
    try:
        return eight_bits(read_image(path).pixels)
    except InputError as error:
        raise ExportError(f"{path}: {error}") from error


def _views(translator: Translator, picture: Array, size: int) -> list[Array]:
    if not translator.manifest.face:
        return [np.asarray(ImageOps.fit(Image.fromarray(picture), (size, size)))]
    return translator.crop_faces(picture, size)
