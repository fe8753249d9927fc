import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from dmit_core import evaluate, train
from dmit_core.evaluation import judge, metrics
from tests.dmit_core.helpers import NARROW, blueness
from tests.helpers import noise, psnr

SMALL = ["--set", "frame.size=48"]


@pytest.fixture(autouse=True)
def colours_for_dino(monkeypatch):
    """A stand-in whose tokens are the patches' mean colours."""

    def network(images):
        patches = torch.nn.functional.avg_pool2d(images, judge.PATCH).flatten(2).mT
        return SimpleNamespace(last_hidden_state=torch.cat([patches.mean(1, True), patches], 1))

    monkeypatch.setattr(judge, "load_transformer", lambda _: SimpleNamespace(to=lambda _: network))


@pytest.fixture
def measure(capsys):
    def call(*arguments, features="dinov2"):
        capsys.readouterr()
        assert evaluate.main([*map(str, arguments), "--features", features, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return call


def translate_folder(inputs, folder, sign, lift=0):
    """Swaps red and blue where the picture is not yet of the tint asked for."""
    folder.mkdir(parents=True)
    for path in inputs.iterdir():
        picture = np.asarray(Image.open(path))
        picture = picture if sign * blueness(picture) > 0 else picture[..., ::-1]
        Image.fromarray(picture.clip(0, 250) + lift).save(folder / path.name)


def test_a_folder_of_results(folders, tmp_path, measure, capsys):
    common = ["seasons", "--data", str(folders), *SMALL]
    assert evaluate.main([*common, "--write-inputs", str(tmp_path / "in")]) == 0
    translate_folder(tmp_path / "in", tmp_path / "out" / "winter", 1, lift=2)
    translate_folder(tmp_path / "in", tmp_path / "out" / "summer", 1)  # the wrong way
    for lift in (0, 4):
        translate_folder(tmp_path / "in", tmp_path / "out" / "winter-styles" / str(lift), 1, lift)
    rows = measure(*common, "--results", tmp_path / "out")
    good, bad = rows["winter"], rows["summer"]
    assert [good[name] for name in ("pictures", "before", "after", "real")] == [4, 0, 1, 1]
    assert good["FD-DINOv2 after"] < 0.05 * good["FD-DINOv2 before"]
    assert good["L1 diversity"] == pytest.approx(4, abs=1e-3)
    assert good["PSNR"] == pytest.approx(20 * np.log10(255 / 2), abs=0.5)
    assert (bad["after"], bad["L1 diversity"]) == (0, None)
    assert bad["PSNR"] < 15 and bad["SSIM"] < 0.9 < good["SSIM"]

    table = [*common, "--results", str(tmp_path / "out"), "--features", "dinov2"]
    assert evaluate.main(table) == 0
    printed = capsys.readouterr().out
    assert "FD-DINOv2" in printed and "FID" not in printed and "LPIPS" not in printed
    next((tmp_path / "out" / "summer").iterdir()).unlink()
    assert evaluate.main(table) == 1
    assert "has no result for" in capsys.readouterr().err


def test_results_for_a_sentence(captioned, tmp_path, measure):
    common = ["captions", "--data", str(captioned), *SMALL, "--target", "very blue"]
    assert evaluate.main([*common, "--write-inputs", str(tmp_path / "in")]) == 0
    common[-1] = "a blue thing"
    translate_folder(tmp_path / "in", tmp_path / "out" / "sentence-1", 1)
    row = measure(*common, "--results", tmp_path / "out")["a blue thing"]
    assert (row["pictures"], row["before"], row["after"]) == (2, 0, 1)


def test_a_run_of_faces(celeba, tmp_path, measure):
    settings = NARROW | {"size": 64, "translator.steps": 0, "reader.steps": 0}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    assert train.main(["faces", "--data", str(celeba), "-o", str(tmp_path), *options]) == 0
    rows = measure(tmp_path, "--data", celeba, "--target", "smile", "--target", "no-smile")
    assert sum(row["pictures"] for row in rows.values()) == 4
    assert all(row["L1 diversity"] > 0 and 5 < row["PSNR"] < 30 for row in rows.values())
    assert all(row["others held"] is not None for row in rows.values())


def test_fid_and_lpips_run_or_say_why_not(folders, tmp_path, measure, monkeypatch, capsys):
    """With random weights: it shows the wiring, and nothing of the figures."""
    import torchvision
    from torch_fidelity import feature_extractor_inceptionv3 as inception

    common = ["seasons", "--data", str(folders), *SMALL, "--pictures", "5", "--references", "6"]
    assert evaluate.main([*common, "--write-inputs", str(tmp_path / "in")]) == 0
    for place, lift in (("winter", 0), ("winter-styles/1", 0), ("winter-styles/2", 5)):
        translate_folder(tmp_path / "in", tmp_path / "out" / place, 1, lift)
    common += ["--results", str(tmp_path / "out"), "--target", "winter"]

    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(inception, "load_state_dict_from_url", offline)
    assert evaluate.main(common) == 1
    assert "(no network): give --features dinov2" in capsys.readouterr().err

    alexnet = torchvision.models.alexnet
    monkeypatch.setattr(torchvision.models, "alexnet", lambda weights: alexnet(weights=None))
    monkeypatch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
    monkeypatch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
    monkeypatch.setattr("dmit_core.evaluation.scores.frechet_distance", lambda a, b: a.shape[1])
    row = measure(*common, features="standard")["winter"]
    assert row["FID after"] == 2048 and row["LPIPS"] > 0


def test_the_frechet_distance_equals_its_formula():
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 1, (50, 20)), rng.normal(0.5, 2, (10, 20))  # fewer than features
    a, b = ((x - x.mean(0)) / np.sqrt(len(x) - 1) for x in (first, second))
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.sum(a**2) + np.sum(b**2)
    expected -= 2 * np.linalg.norm(a @ b.T, "nuc")
    distance = metrics.frechet_distance(torch.from_numpy(first), torch.from_numpy(second))
    assert distance == pytest.approx(expected, rel=1e-6)


def test_psnr_is_the_mean_over_pictures():
    first = list(noise(20, 32, 32, 3))
    second = [picture // (2 + index) for index, picture in enumerate(first)]
    assert metrics.psnr(first, second) == pytest.approx(np.mean(list(map(psnr, first, second))))
