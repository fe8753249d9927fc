"""Measure how much temporal smoothing takes out of the flicker of a clip's edit."""

from contextlib import closing
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from engine import Translator
from engine.media.video.decoder import VideoReader
from engine.media.video.frames import convert
from engine.support.arrays import Array


def warp(frame: Array, flow: Array) -> Array:
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(frame, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def flicker(frames: Array, results: Array, flows: list[Array]) -> tuple[float, float]:
    """The edit's change between frames, and how much more the result flickers than its source
    once the source's own motion is taken out of both. In grey levels, where there is an edit.
    """
    edits = results.astype(np.float32) - frames
    edited = np.abs(edits).max(axis=(0, 3)) > 2

    def residual(clip: Array) -> float:
        steps = zip(clip[:-1].astype(np.float32), clip[1:], flows, strict=True)
        return float(np.sqrt(np.mean([(b - warp(a, flow))[edited] ** 2 for a, b, flow in steps])))

    change = float(np.abs(np.diff(edits, axis=0))[:, edited].mean())
    return change, residual(results) - residual(frames)


def print_flicker(path: Path, translator: Translator, domain: str) -> None:
    with closing(VideoReader(path)) as reader:
        frames = np.array([convert(frame, "rgb24").to_ndarray() for frame in reader.frames()])
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [finder.calc(b, a, None) for a, b in pairwise(greys)]  # type: ignore[call-overload]
    clip = list(translator.translations(frames, domain=domain))
    # Each as a clip of its own, since a still gets another smile.
    alone = np.array([next(translator.stream([frame], domain=domain)) for frame in frames])
    smoothed = flicker(frames, np.array([result.picture for result in clip]), flows)
    unsmoothed = flicker(frames, alone, flows)
    print(
        f"{path.name}: edited {sum(result.changed for result in clip)} of {len(frames)} frames;"
        f" the edit changes by {smoothed[0]:.2f} levels a frame ({unsmoothed[0]:.2f} unsmoothed),"
        f" and adds {smoothed[1]:.2f} levels of flicker ({unsmoothed[1]:.2f})"
    )
