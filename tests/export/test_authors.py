import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine import Translator
from engine.backends import CPU_BACKENDS, open_backend
from engine.bundle import open_bundle
from engine.bundle.tasks import Task
from export import onnx
from export.authors import read_authors
from export.errors import ExportError
from export.old_torch_files import read_old_weights
from tests.helpers import worst


@pytest.fixture(scope="module")
def example(real_data):
    return real_data / "authors-format-checkpoint"


@pytest.fixture(scope="module")
def bundle(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    assert onnx.main([str(example), "-o", str(folder), "--domains", "summer,winter"]) == 0
    return folder


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("batch", [1, 3])
def test_the_example_gives_what_the_authors_code_gives(example, bundle, backend, batch):
    expected = {name: value[:batch] for name, value in np.load(example / "expected.npz").items()}
    with Translator(bundle, backend=backend, precision="fp32") as translator:
        image, domain, style = (expected[name] for name in ("image", "domain", "style"))
        frames = translator.translate(image, domain=domain, style=style)
    assert worst(frames, (expected["output"].transpose(0, 2, 3, 1) + 1) * 127.5) <= 1
    encoded = open_backend(open_bundle(bundle), backend, "fp32")[1].run(
        Task.STYLE, {"image": image}
    )
    assert worst(encoded["style"], expected["mu"]) < 1e-4
    assert worst(encoded["log_variance"], expected["logvar"]) < 1e-4


def test_a_weight_that_has_no_place_is_refused(example, tmp_path):
    shutil.copytree(example, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    weights = torch.load(example / "dec_latest.pth") | {"attention.weight": torch.ones(2)}
    torch.save(weights, tmp_path / "dec_latest.pth")
    with pytest.raises(ExportError, match=r"attention\.weight"):
        read_authors(tmp_path)


def save(folder, decoder, zipped=True):
    for name, state in {"enc_content": {}, "enc_style": {}, "dec": decoder}.items():
        torch.save(state, folder / f"{name}_latest.pth", _use_new_zipfile_serialization=zipped)


@pytest.mark.parametrize(
    ("cause", "name", "shape"),
    [
        ("cbbn", "decode.0.n1.running_mean", (32,)),
        ("adain", "decode.0.n1.ConAlpha.bias", (32,)),
        ("nearest", "decode.6.upsample.1.conv.weight", (16, 32, 3, 3)),
        ("pixelshuffle", "decode.6.upsample.0.conv.weight", (64, 32, 3, 3)),
        ("not a DMIT checkpoint", "classifier.weight", (4, 4)),
    ],
)
def test_other_networks_are_refused_by_name(tmp_path, cause, name, shape):
    save(tmp_path, {name: torch.ones(shape)})
    with pytest.raises(ExportError, match=cause):
        read_authors(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_does_not_run(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save(tmp_path, {"weight": MakesAFolder()}, zipped)
    with pytest.raises(ExportError, match="more than plain weights"):
        read_authors(tmp_path)
    assert not (tmp_path / "ran").exists()


def old_weights():
    weights = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3)).state_dict()
    weights["view"], weights["half"] = weights["0.weight"][1:].mT, torch.rand(4).half()
    return weights


def test_the_format_from_before_pytorch_1_6_is_read(tmp_path):
    save(tmp_path, weights := old_weights(), zipped=False)
    read = read_old_weights(tmp_path / "dec_latest.pth")
    assert list(read) == list(weights) and all(torch.equal(read[k], weights[k]) for k in read)


@given(st.floats(0, 1, exclude_max=True))
def test_an_old_file_that_is_cut_short_is_refused(tmp_path_factory, share):
    save(folder := tmp_path_factory.mktemp("cut"), old_weights(), zipped=False)
    content = (folder / "dec_latest.pth").read_bytes()
    (folder / "dec_latest.pth").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ExportError, match="is damaged"):
        read_authors(folder)
