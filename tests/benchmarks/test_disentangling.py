from dataclasses import replace

import numpy as np
import torch

from benchmarks.disentangling import domain_read_from_content, examples_followed
from dmit_core.evaluation.trial import Pictures
from tests.helpers import noise


class Tinting:
    """Its content is the picture, and its style is the mean colour, which it follows or ignores."""

    def __init__(self, follows):
        self.follows = follows

    def content_encoder(self, images):
        return images

    def style_encoder(self, images):
        return images.mean((2, 3)), None

    def translate(self, images, domain, style, present):
        return style[..., None, None].expand_as(images) if self.follows else images


def test_the_measures_tell_a_real_effect_from_chance():
    labels = np.eye(2, dtype=np.float32)[np.arange(100) % 2]
    plain = Pictures(None, list(noise(100, 12, 12, 3)), labels)
    dimmed = replace(plain, squares=[x // (1 + n % 2) for n, x in enumerate(plain.squares)])
    with torch.no_grad():
        assert domain_read_from_content(Tinting(True), dimmed) == 1
        assert domain_read_from_content(Tinting(True), plain) < 0.7
        assert examples_followed(Tinting(True), plain) == 1
        assert examples_followed(Tinting(False), plain) == 0.5
