import json
import os
import platform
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
from engine.backends.openvino import int8, winograd
from engine.backends.openvino.int8 import ov
from engine.backends.openvino.passes import rewrite_layers
from engine.backends.rounding import whole_kernel
from engine.bundle import Int8Check, open_bundle, write_manifest
from export import calibrate
from export import onnx as export_command
from export.bundle import read_checkpoint, write_bundle
from export.errors import ExportError
from export.observer import winograd_rows
from tests.helpers import psnr

on_x86 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="OpenVINO may have no INT8 on Arm"
)
AVX2 = dict.fromkeys(["OV_CPU_MAX_ISA", "ONEDNN_MAX_CPU_ISA"], "AVX2")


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


@on_x86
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
    result = run_int8(model, {"w": [x.min((0, 2, 3)), x.max((0, 2, 3))]}, x)
    assert (result - exact.numpy()).std() < 0.015 * exact.std()


def run_int8(model, ranges, x):
    rewrite_layers(model, "fp32", ranges, int8.exact_weight_bits())
    compiled = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert int8.convolution_types(compiled) == {"u8"}
    return compiled(x)[0]


@on_x86
@pytest.mark.parametrize("height", [32, 35])
def test_winograd_in_int8_is_near_the_exact_convolution(height):
    ops, rng = ov.opset13, np.random.default_rng(0)
    scales = np.geomspace(0.1, 30, 16, dtype=np.float32)[:, None, None]
    x = (scales * rng.uniform(-3, 5, (1, 16, height, 36))).astype(np.float32)
    kernel = rng.standard_normal((16, 16, 3, 3), np.float32) / scales
    image = ops.parameter(x.shape, np.float32)
    padded = ops.pad(image, *[np.array([0, 0, 1, 1])] * 2, "reflect")
    y = ops.convolution(padded, ops.constant(kernel, name="w"), [1, 1], [0, 0], [0, 0], [1, 1])
    model, seen = ov.Model([y], [image]), {"w": x}
    seen["w" + winograd.RANGES_SUFFIX] = winograd_rows(torch.tensor(x)).numpy()
    result = run_int8(model, {k: [v.min((0, 2, 3)), v.max((0, 2, 3))] for k, v in seen.items()}, x)
    assert "GroupConvolution" in {node.get_type_name() for node in model.get_ops()}
    padded = torch.nn.functional.pad(torch.tensor(x), [1] * 4, "reflect")
    exact = torch.conv2d(padded, torch.tensor(kernel)).numpy()
    assert (result - exact).std() < 0.05 * exact.std()  # the transforms triple the noise


def test_rounding_keeps_each_windows_sum():
    kernel = np.random.default_rng(0).standard_normal((8, 8, 3, 3))
    whole, unit = whole_kernel(kernel, 63)
    errors = whole - kernel / unit
    assert np.abs(whole).max() == 63 and np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() <= 0.5


@pytest.mark.parametrize(("psnr_with_all", "kept"), [(50, 8), (39.1, 4), (20, 0)])
def test_winograd_is_kept_in_as_many_layers_as_the_pictures_bear(psnr_with_all, kept):
    ranges = {f"{n}{end}": [] for n in range(8) for end in ("", winograd.RANGES_SUFFIX)}

    def error(chosen):
        return (len(chosen) - 8) / 8 * 255**2 / 10 ** (psnr_with_all / 10)

    assert len(calibrate.with_winograd(ranges, error)) == 8 + kept


@on_x86
def test_auto_takes_int8_and_it_holds_on_other_pictures(calibrated, portrait):
    check, images = open_bundle(calibrated).manifest.int8, crops(portrait, 8, 1)
    assert check.pictures == 16 and check.psnr >= 38
    with (
        Translator(calibrated, backend="openvino") as fast,
        Translator(calibrated, backend="openvino", precision="fp32") as exact,
    ):
        assert fast.precision == "int8"
        assert 38 <= psnr(*(t.translate(images, domain="winter") for t in (fast, exact))) < 70


def test_a_stricter_aim_leaves_more_layers_in_floats(calibrated, pictures, monkeypatch):
    bundle = open_bundle(calibrated)
    monkeypatch.setattr(calibrate, "INT8_PSNR", bundle.manifest.int8.psnr + 2)
    ranges, check = calibrate.calibrate(read_checkpoint(str(calibrated)), bundle, pictures)
    assert ranges.keys() < bundle.ranges.keys()
    assert check.psnr > bundle.manifest.int8.psnr + 1


@on_x86
@pytest.mark.parametrize("check", [Int8Check(9, 37.9, None), Int8Check(9, 50, -0.011)])
def test_auto_passes_over_an_int8_that_failed_its_check(calibrated, tmp_path, check):
    folder = shutil.copytree(calibrated, tmp_path / "bundle")
    write_manifest(folder, replace(open_bundle(folder).manifest, int8=check))
    assert Translator(folder, backend="openvino").precision != "int8"
    assert Translator(folder, backend="openvino", precision="int8").precision == "int8"


def test_damaged_ranges_are_noticed(calibrated, tmp_path):
    folder = shutil.copytree(calibrated, tmp_path / "bundle")
    (folder / "int8.json").write_text("{}")
    with pytest.raises(BundleError, match=r"int8\.json"):
        Translator(folder)


@on_x86
def test_without_vnni_the_weights_have_seven_bits_and_these_tests_hold():
    code = """
import sys, pytest
from engine.backends.openvino.int8 import exact_weight_bits
assert exact_weight_bits() == 7
sys.exit(pytest.main([sys.argv[1], "-k", "near_the_exact", "-p", "no:cacheprovider"]))
"""
    subprocess.run([sys.executable, "-c", code, __file__], env=os.environ | AVX2, check=True)


@on_x86
@pytest.mark.parametrize(("psnr", "is_taken"), [(43.9, False), (44, True)])
def test_a_check_with_eight_bit_weights_needs_room_for_seven(
    calibrated, monkeypatch, psnr, is_taken
):
    monkeypatch.setattr(int8, "exact_weight_bits", lambda: 7)
    bundle = open_bundle(calibrated)
    older = replace(bundle, manifest=replace(bundle.manifest, int8=Int8Check(9, psnr, None)))
    assert (Translator(older, backend="openvino").precision == "int8") == is_taken


def test_a_cpu_with_no_int8_calibrates_but_does_not_run_it(calibrated, pictures, monkeypatch):
    monkeypatch.setattr(int8, "exact_weight_bits", lambda: None)
    monkeypatch.setattr(calibrate, "HEADROOMS", [1.15])
    bundle = open_bundle(calibrated)
    assert calibrate.calibrate(read_checkpoint(str(calibrated)), bundle, pictures)[1].passes(7)
    assert Translator(bundle, backend="openvino").precision != "int8"
    with pytest.raises(BackendError, match="this CPU has no int8"):
        Translator(bundle, backend="openvino", precision="int8")


def test_int8_needs_calibration(tiny_bundle):
    with pytest.raises(BackendError, match="--calibrate"):
        Translator(tiny_bundle, backend="openvino", precision="int8")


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


def test_exporting_again_keeps_the_calibration_and_takes_a_caveat(calibrated, cli, capsys):
    assert export_command.main([str(calibrated), "-o", "again", "--caveat", "spring=x"]) == 2
    assert export_command.main([str(calibrated), "-o", "again", "--caveat", "winter=faint"]) == 0
    assert "auto will use it" in capsys.readouterr().err
    assert open_bundle("again").ranges == open_bundle(calibrated).ranges
    assert "note on winter: faint" in cli("--model", "again", "--list")[2]
    assert json.loads(cli("--model", "again", "--list", "--json")[2])["caveats"] == {
        "winter": "faint"
    }
