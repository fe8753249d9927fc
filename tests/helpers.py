from dataclasses import replace

import cv2
import numpy as np

from benchmarks.scenes import as_nv12
from engine.pixels.picture import rgb_picture
from engine.support.threads import Workers


def worst(a, b):
    return np.abs(np.asarray(a, float) - b).max()


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - b) ** 2), 1e-10))


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def loaded(pixels, *pictures):
    return pixels.load([rgb_picture(picture) for picture in pictures], Workers())


def scene(face, *places, size=(320, 640), wall=110):
    """A plain wall, with the face at each (x, y) or (x, y, scale)."""
    picture = np.full((*size, 3), wall, np.uint8)
    for x, y, scale in ((*place, 0.6)[:3] for place in places):
        small = cv2.resize(face, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        matrix = np.array([[1, 0, x], [0, 1, y]], float)
        cv2.warpAffine(small, matrix, size[::-1], picture, borderMode=cv2.BORDER_TRANSPARENT)
    return picture


def as_surface(picture, bits=8):
    """Deep values get something in their low bits."""
    surface = as_nv12(picture)
    deep = 256 * surface.data.astype(np.uint16) + 64 * (noise(*surface.data.shape) % 2)
    return replace(surface, data=deep) if bits == 10 else surface


def smile_readings(translator, picture):
    """What the model's reader makes of each face. It took no part in training the generator."""
    column = translator.domains.index("smile")
    return [face.reading[column] for face in translator.find_faces(picture)]
