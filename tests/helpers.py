import numpy as np


def worst(a, b):
    return np.abs(np.asarray(a, float) - b).max()


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - b) ** 2), 1e-10))


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def smile_readings(translator, picture):
    """What the model's reader makes of each face. It took no part in training the generator."""
    column = translator.domains.index("smile")
    return [face.reading[column] for face in translator.find_faces(picture)]
