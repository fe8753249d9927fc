import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from engine import BackendError, BundleError, Translator
from engine.backends.libraries import openvino_core
from engine.backends.openvino import int8
from engine.backends.openvino.passes import ov, rewrite_layers
from engine.bundle import Int8Check, open_bundle, write_manifest
from export import calibrate
from export import onnx as export_command
from export.bundle import read_checkpoint, write_bundle
from export.errors import ExportError
from tests.helpers import psnr

needs_vnni = pytest.mark.skipif(not int8.is_exact(), reason="needs a CPU with VNNI")


def crops(portrait, count, seed):
    corners = np.random.default_rng(seed).integers(0, 250, (count, 2))
    return np.stack([portrait[y : y + 256 : 4, x : x + 256 : 4] for y, x in corners])


@pytest.fixture(scope="module")
def pictures(portrait, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for index, crop in enumerate(crops(portrait, 48, 0)):
        Image.fromarray(crop).save(folder / f"{index}.png")
    (folder / "._0.png").write_text("litter")
    return folder


@pytest.fixture(scope="module")
def calibrated(tiny_model, pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated") / "bundle"
    write_bundle(replace(tiny_model, size=64), folder, calibration=pictures)
    return folder


@needs_vnni
@pytest.mark.parametrize("lowest", [0, -3])
@pytest.mark.parametrize("kind", ["reflect", "zeros", "strided", "transposed"])
def test_an_int8_convolution_is_near_the_exact_one(kind, lowest):
    """The channels' scales differ 300-fold, which one scale for all would not survive."""
    ops, rng = ov.opset13, np.random.default_rng(0)
    scales = np.geomspace(0.1, 30, 16, dtype=np.float32)[:, None, None]
    x = (scales * rng.uniform(lowest, 5, (1, 16, 10, 14))).astype(np.float32)
    side = 3 if kind in ("reflect", "zeros") else 4
    kernel = rng.standard_normal((16, 16, side, side), np.float32)
    kernel /= scales[:, None] if kind == "transposed" else scales
    image, weights = ops.parameter(x.shape, np.float32), ops.constant(kernel, name="w")
    exact, exact_kernel = torch.tensor(x), torch.tensor(kernel)
    if kind == "transposed":
        y = ops.convolution_backprop_data(image, weights, [2, 2], None, [1, 1], [1, 1])
        exact = torch.conv_transpose2d(exact, exact_kernel, None, 2, 1)
    elif kind == "reflect":
        padded = ops.pad(image, *[np.array([0, 0, 1, 1])] * 2, "reflect")
        y = ops.convolution(padded, weights, [1, 1], [0, 0], [0, 0], [1, 1])
        exact = torch.conv2d(torch.nn.functional.pad(exact, [1] * 4, "reflect"), exact_kernel)
    else:
        y = ops.convolution(image, weights, [side - 2] * 2, [1, 1], [1, 1], [1, 1])
        exact = torch.conv2d(exact, exact_kernel, None, side - 2, 1)
    model = ov.Model([y], [image])
    rewrite_layers(model, "fp32", {"w": [x.min((0, 2, 3)), x.max((0, 2, 3))]})
    compiled = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    ran = {
        node.get_rt_info()["runtimePrecision"].astype(str)
        for node in compiled.get_runtime_model().get_ops()
        if node.get_rt_info()["layerType"].astype(str) == "Convolution"
    }
    assert ran in ({"u8"}, {"i8"})
    assert (compiled(x)[0] - exact.numpy()).std() < 0.015 * exact.std()


@needs_vnni
def test_auto_takes_int8_and_it_holds_on_other_pictures(calibrated, portrait):
    check, images = open_bundle(calibrated).manifest.int8, crops(portrait, 8, 1)
    assert check.pictures == 16 and check.psnr >= 38
    with (
        Translator(calibrated, backend="openvino") as fast,
        Translator(calibrated, backend="openvino", precision="fp32") as exact,
    ):
        assert fast.precision == "int8"
        assert 38 <= psnr(*(t.translate(images, domain="winter") for t in (fast, exact))) < 70


@needs_vnni
def test_a_stricter_aim_leaves_more_layers_in_floats(calibrated, pictures, monkeypatch):
    bundle = open_bundle(calibrated)
    monkeypatch.setattr(calibrate, "INT8_PSNR", bundle.manifest.int8.psnr + 2)
    ranges, check = calibrate.calibrate(read_checkpoint(str(calibrated)), bundle, pictures)
    assert ranges.keys() < bundle.ranges.keys()
    assert check.psnr > bundle.manifest.int8.psnr + 1


@needs_vnni
@pytest.mark.parametrize("check", [Int8Check(9, 37.9, None), Int8Check(9, 50, -0.011)])
def test_auto_passes_over_an_int8_that_failed_its_check(calibrated, tmp_path, check):
    folder = shutil.copytree(calibrated, tmp_path / "bundle")
    write_manifest(folder, replace(open_bundle(folder).manifest, int8=check))
    assert Translator(folder, backend="openvino").precision != "int8"
    assert Translator(folder, backend="openvino", precision="int8").precision == "int8"


@needs_vnni
def test_damaged_ranges_are_noticed(calibrated, tmp_path):
    folder = shutil.copytree(calibrated, tmp_path / "bundle")
    (folder / "int8.json").write_text("{}")
    with pytest.raises(BundleError, match=r"int8\.json"):
        Translator(folder)


@needs_vnni
def test_a_cpu_that_would_overflow_is_not_given_int8(calibrated):
    code = f"""
from engine import Translator
print(Translator({str(calibrated)!r}, backend="openvino").precision)
Translator({str(calibrated)!r}, backend="openvino", precision="int8")
"""
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    run = subprocess.run([sys.executable, "-c", code], env=older, capture_output=True, text=True)
    assert run.stdout.strip() in ("fp32", "bf16")
    assert "this CPU has no int8" in run.stderr


def test_int8_needs_calibration(tiny_bundle):
    with pytest.raises(BackendError, match="--calibrate"):
        Translator(tiny_bundle, backend="openvino", precision="int8")


@needs_vnni
def test_calibration_names_what_is_wrong_with_its_folder(tiny_model, tiny_bundle, tmp_path):
    def attempt(folder):
        calibrate.calibrate(tiny_model, open_bundle(tiny_bundle), folder)

    with pytest.raises(ExportError, match="no such folder"):
        attempt(tmp_path / "missing")
    with pytest.raises(ExportError, match="has 0 pictures"):
        attempt(tmp_path)
    (tmp_path / "bad.jpg").write_text("not a picture")
    with pytest.raises(ExportError, match=r"bad\.jpg: not a picture"):
        attempt(tmp_path)


@needs_vnni
def test_exporting_again_keeps_the_calibration_and_takes_a_caveat(calibrated, cli, capsys):
    assert export_command.main([str(calibrated), "-o", "again", "--caveat", "spring=x"]) == 2
    assert export_command.main([str(calibrated), "-o", "again", "--caveat", "winter=faint"]) == 0
    assert "auto will use it" in capsys.readouterr().err
    assert open_bundle("again").ranges == open_bundle(calibrated).ranges
    assert "note on winter: faint" in cli("--model", "again", "--list")[2]
    assert json.loads(cli("--model", "again", "--list", "--json")[2])["caveats"] == {
        "winter": "faint"
    }
