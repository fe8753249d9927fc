import gc
import json
import os
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

from dmit_core.config import NetworkConfig
from dmit_core.networks import DMIT
from engine import Translator, run
from engine.bundle import BUNDLED_MODELS, SAMPLE, open_bundle, write_manifest
from engine.bundle.trained import TrainedModel
from engine.pixels.opencv.device import OpenCvPixels
from engine.pixels.pytorch.device import TorchPixels
from export.bundle import write_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of PyTorch


@pytest.fixture(scope="session", autouse=True)
def offline(tmp_path_factory):
    """No test downloads anything, or sees what the user has downloaded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("XDG_CACHE_HOME", str(cache := tmp_path_factory.mktemp("cache")))
        if "PYTEST_XDIST_WORKER" in os.environ:  # so that only one of them compiles each graph
            (graphs := tmp_path_factory.getbasetemp().parent / "openvino").mkdir(exist_ok=True)
            (cache / "dmit").mkdir()
            (cache / "dmit" / "openvino").symlink_to(graphs)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs real data that is not distributed with the project")
    return folder


@pytest.fixture(scope="session")
def tiny_model():
    """The paper's network, narrow and shallow, with random weights."""
    torch.manual_seed(0)
    config = NetworkConfig(
        widths=(8, 8, 16), content_blocks=1, generator_blocks=2, style_widths=(8, 8, 8, 8)
    )
    network = DMIT(config).eval().requires_grad_(False)
    for up in network.generator.ups:
        up.scale.uniform_(0.5, 1.5)
        up.shift.normal_(0, 0.2)
    return TrainedModel(network, {"season": ["summer", "winter"]})


@pytest.fixture(scope="session")
def tiny_bundle(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "bundle"
    write_bundle(tiny_model, folder)
    return folder


@pytest.fixture(scope="session")
def portrait():
    return np.asarray(Image.open(SAMPLE))


@pytest.fixture(scope="session")
def frame(portrait):
    return cv2.resize(portrait, (256, 300), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="session")
def stranger():
    """Another person, at the size of `frame`: Eileen Collins, NASA photograph, public domain."""
    return np.asarray(Image.open(Path(__file__).with_name("astronaut.jpg")))


@pytest.fixture
def engine_command(tmp_path, monkeypatch):
    """For running engine.run as a process of its own, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    return [sys.executable, "-m", "engine.run"]


@pytest.fixture(scope="session")
def seasons(tiny_bundle):
    with Translator(tiny_bundle, precision="fp32", batch=4) as translator:
        yield translator


@pytest.fixture(scope="session")
def faces():
    with Translator(precision="fp32", face_detector="cascade") as translator:
        yield translator


@pytest.fixture(scope="session")
def format_1_faces(tmp_path_factory):
    """The faces model as format 1 stored it, with no retouching."""
    folder = tmp_path_factory.mktemp("format-1") / "faces"
    shutil.copytree(BUNDLED_MODELS / "faces", folder)
    later = {"retouch": None, "recognition": None, "interprets": False}
    write_manifest(folder, replace(open_bundle("faces").manifest, **later))
    fields = json.loads((folder / "manifest.json").read_text()) | {"format_version": 1}
    fields = {name: value for name, value in fields.items() if name not in later}
    (folder / "manifest.json").write_text(json.dumps(fields))
    return folder


@pytest.fixture(scope="session")
def generator_alone(format_1_faces):
    with Translator(format_1_faces, precision="fp32", face_detector="cascade") as translator:
        yield translator


@pytest.fixture(params=["opencv", "torch"])
def pixels(request):
    return OpenCvPixels() if request.param == "opencv" else TorchPixels("cpu")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs engine.run in an empty folder; gives its status, its error lines and its stdout."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = run.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        call.stderr = printed.err
        errors = [line for line in printed.err.splitlines() if line.startswith("error: ")]
        return status, errors, printed.out

    return call


@pytest.fixture(scope="session")
def open_translators():
    return {}


@pytest.fixture
def warm(open_translators, monkeypatch):
    """`cli` keeps its translators, which take longer to load than a small file takes to edit."""

    def translator(**settings):
        if (key := str(settings)) not in open_translators:
            open_translators[key] = Translator(**settings)
        return nullcontext(open_translators[key])

    monkeypatch.setattr("engine.cli.job.Translator", translator)


@pytest.fixture(scope="session")
def celeba(tmp_path_factory):
    """CelebA's layout, with noise for faces. The smiling ones are the bright ones."""
    root = tmp_path_factory.mktemp("celeba")
    (root / "img_align_celeba").mkdir()
    rng = np.random.default_rng(0)
    columns = ["Bald", "Bangs", "Black_Hair", "Blond_Hair", "Brown_Hair", "Gray_Hair", "Male"]
    columns += ["Mouth_Slightly_Open", "Smiling", "Young"]
    labels, partitions = ["24", " ".join(columns)], []
    for number in range(24):
        name, values = f"{number:06}.jpg", rng.choice([-1, 1], len(columns))
        brightness = 128 + 60 * values[columns.index("Smiling")]
        pixels = rng.normal(brightness, 20, (218, 178, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(root / "img_align_celeba" / name)
        labels.append(" ".join([name, *map(str, values)]))
        partitions.append(f"{name} {int(number >= 20)}")
    (root / "list_attr_celeba.txt").write_text("\n".join(labels))
    (root / "list_eval_partition.txt").write_text("\n".join(partitions))
    return root
