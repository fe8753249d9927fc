"""Generated data, and stand-ins for what training downloads."""

import zlib

import numpy as np
import torch
from PIL import Image

from dmit_core.training.machine import Machine

CPU = Machine(torch.device("cpu"))
TINTS = {"red": (190, 70, 70), "blue": (70, 70, 190)}
NARROW = {
    "translator.network.widths": [8, 8, 8],
    "translator.network.style_widths": [4, 4, 4],
    "translator.network.content_blocks": 1,
    "translator.network.generator_blocks": 1,
    "translator.network.critic_width": 8,
    "translator.network.content_critic_width": 8,
    "translator.network.content_critic_blocks": 2,
}


def tinted(tint, seed, size=(48, 48)):
    """Soft random shapes in one colour."""
    shapes = np.random.default_rng(seed).normal(0, 30, (6, 6, 1))
    pixels = (shapes + TINTS[tint]).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def write_tinted(folder, tint, count, first_seed=0):
    folder.mkdir(parents=True)
    for seed in range(first_seed, first_seed + count):
        tinted(tint, seed).save(folder / f"{seed}.png")


def blueness(picture):
    return float(np.mean(picture[..., 2].astype(float) - picture[..., 0]))


def word_vector(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=384).astype(np.float32)


def embed_words(sentences):
    sums = {text: np.sum([word_vector(word) for word in text.split()], 0) for text in sentences}
    return {text: vector / np.linalg.norm(vector) for text, vector in sums.items()}


def random_resnet18():
    weights = {}

    def add(conv, norm, outputs, inputs, side):
        fan_in = inputs * side**2
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, side, side) / fan_in**0.5
        for name, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{name}"] = torch.full((outputs,), float(value))

    add("conv1", "bn1", 64, 3, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256)], 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    return weights
