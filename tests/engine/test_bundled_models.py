import cv2
import numpy as np
import pytest

from engine import Translator
from engine.bundle import BUNDLED_MODELS, bundled_models, open_bundle
from tests.helpers import psnr

OUTLINE = np.array([(14, 90), (20, 76), (56, 62), (70, 46), (90, 54), (110, 46), (114, 92)])


def mean_colour(picture, where):
    return picture[where].mean(axis=0)


def test_the_three_models_are_small_calibrated_and_have_cards():
    assert bundled_models() == ["faces", "seasons", "sketches"]
    assert sum(file.stat().st_size for file in BUNDLED_MODELS.glob("*/*")) <= 32e6
    for name in bundled_models():
        assert open_bundle(name).manifest.int8.passes(weight_bits=7)
        assert "## Terms" in (BUNDLED_MODELS / name / "README.md").read_text("utf-8")


@pytest.mark.parametrize("model", ["faces", "seasons", "sketches"])
def test_the_default_precision_is_near_fp32(model, frame):
    with Translator(model) as fast, Translator(model, precision="fp32") as exact:
        options = {"domain": fast.domains[0], "region": "frame"}
        picture = cv2.resize(frame, (128, 128), interpolation=cv2.INTER_AREA)
        if model == "sketches":  # it is made for things on white
            inside = cv2.fillPoly(np.zeros_like(picture), [OUTLINE], (1, 1, 1)) > 0
            picture = np.where(inside, picture, 255)
        assert psnr(fast.translate(picture, **options), exact.translate(picture, **options)) >= 38


def test_a_sketch_is_filled_in_the_examples_colour():
    paper = np.full((128, 128, 3), 255, np.uint8)
    sketch = cv2.polylines(paper.copy(), [OUTLINE], True, (60, 60, 60), 1, cv2.LINE_AA)
    inside = cv2.fillPoly(np.zeros((128, 128), np.uint8), [OUTLINE], 1) > 0
    with Translator("sketches") as translator:
        for colour in ((150, 60, 30), (30, 130, 60)):
            example = cv2.fillPoly(paper.copy(), [OUTLINE], colour)
            shoe = translator.translate(sketch, domain="shoe", style=example)
            assert mean_colour(shoe, inside).argmax() == np.argmax(colour)
            assert shoe[inside].mean() < 170 and shoe[:30].mean() > 245


def test_winter_takes_the_green_out_of_foliage():
    rng = np.random.default_rng(0)
    leaves = cv2.GaussianBlur(rng.normal(1, 0.8, (300, 500)), (0, 0), 1.5)[..., None]
    forest = (leaves * (80, 115, 45)).clip(0, 255).astype(np.uint8)
    with Translator("seasons") as translator:
        domains = "summer", "summer:0.5,winter:0.5", "winter"
        results = [translator.translate(forest, domain=domain) for domain in domains]
    summer, blend, winter = (r[..., 1].mean() - r[..., 2].mean() for r in results)
    assert summer > blend > winter and winter < summer / 2
