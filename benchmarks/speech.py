"""Whether an edited mouth still opens and shuts with the person's speech."""

from pathlib import Path

import av
import cv2
import numpy as np
import torch

from dmit_core.retouch.lips import LOWER_FACE
from dmit_core.retouch.mouth import FITTING, PLACES, read_mouth
from engine import Translator
from engine.bundle import open_bundle
from engine.bundle.trained import read_bundle
from engine.support.arrays import Array, Rgb


def openings(pictures: list[Rgb], matrices: list[Array]) -> Array:
    """The gap between the lips, as the bundled model's lip tracer reads it."""
    retouch = read_bundle(open_bundle("faces")).retouch
    assert retouch
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    views = [
        cv2.warpAffine(picture, matrix[:2], LOWER_FACE.size, flags=flags)
        for picture, matrix in zip(pictures, matrices, strict=True)
    ]
    images = torch.from_numpy(np.array(views)).permute(0, 3, 1, 2) / 127.5 - 1
    edges = read_mouth(retouch.expression.tracer(images), PLACES, FITTING).edges
    return (edges[:, 2, 0] - edges[:, 1, 0]).numpy()


def print_speech(clip: Path, translator: Translator, domain: str) -> None:
    with av.open(f"file:{clip}", "r") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    edited = translator.stream(frames, domain=domain)
    found = [
        (frame, result, faces[0].placement.view_matrix(LOWER_FACE))
        for frame, result in zip(frames, edited, strict=True)
        if (faces := translator.find_faces(frame))
    ]
    before, after, matrices = map(list, zip(*found, strict=True))
    correlation = np.corrcoef(openings(before, matrices), openings(after, matrices))[0, 1]
    print(f"{clip.name}: the mouth's opening correlates at {correlation:.2f}")
