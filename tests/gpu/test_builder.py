"""Real builds with TensorRT-RTX, which needs no GPU to build. Nothing here runs an engine."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

if not pytest.importorskip("engine.backends.tensorrt.library").RTX:
    pytest.skip("needs TensorRT-RTX in place of TensorRT", allow_module_level=True)

from engine import BackendError, UsageError
from engine.backends.gpu.backend import largest_batch
from engine.backends.gpu.eight_bits import input_steps
from engine.backends.gpu.executor import padded_batch
from engine.backends.gpu.passes import gpu_graph
from engine.backends.tensorrt.builder import build, build_model
from engine.backends.tensorrt.compiler import candidates
from engine.backends.tensorrt.spec import EngineSpec
from engine.bundle.signature import Signature
from engine.bundle.tasks import DMIT_TASKS, RETOUCH_TASKS, Layout, Task
from export.tensorrt import main
from tests.gpu.interpreter import GPU, NO_GPU

pytestmark = pytest.mark.filterwarnings("error")


def spec(bundle, task, sides=None, image_type="uint8", precision="fp16"):
    image = Layout((1, *(sides or bundle.manifest.usual_size(task)[::-1]), 3), np.dtype(image_type))
    return EngineSpec.covering(task, image, bundle.manifest, precision)


@pytest.mark.parametrize("model", ["tiny", "faces"])
@pytest.mark.parametrize(
    ("sides", "image_type", "precision"),
    [(None, "uint8", "fp16"), ((1080, 1920), "float32", "fp16"), ((40, 600), "uint8", "fp32")],
)
def test_every_task_builds_without_a_warning(bundles, model, sides, image_type, precision):
    bundle = bundles[model]
    for task in bundle.manifest.tasks:
        if precision == "fp32" and task in RETOUCH_TASKS:  # the same engines as in the first case
            continue
        wanted = spec(bundle, task, sides if task in DMIT_TASKS else None, image_type, precision)
        plan, warnings = build(bundle, wanted, capabilities=[80, 89])
        assert len(plan) > 10_000 and warnings == []


def test_an_fp16_engine_saves_two_bytes_a_weight(bundles):
    bundle = bundles["faces"]
    half, full = (
        len(build(bundle, spec(bundle, Task.LAYERS, precision=p), capabilities=[89]).plan)
        for p in ("fp16", "fp32")
    )
    graph = gpu_graph(bundle, Task.LAYERS, np.dtype(np.uint8), "fp32").graph
    weights = sum(np.prod(tensor.dims) for tensor in graph.initializer if len(tensor.dims) == 4)
    assert full - half >= 2 * weights


@pytest.mark.parametrize(("precision", "capabilities"), [("int8", [86, 120]), ("fp8", [89, 120])])
@pytest.mark.parametrize("model", ["wide", "faces"])
def test_eight_bit_engines_build_and_save_a_byte_a_weight(
    bundles, wide_bundle, model, precision, capabilities
):
    bundle = bundles.get(model, wide_bundle)
    half, quantized = (
        build(bundle, spec(bundle, Task.LAYERS, precision=p), capabilities=capabilities)
        for p in ("fp16", precision)
    )
    assert all("scales to fp32" in warning for warning in quantized.warnings)
    if model == "faces":  # the other has too few weights to tell
        weights = 9 * 128 * 128 * len(input_steps(bundle.ranges, precision))
        assert len(half.plan) - len(quantized.plan) > 0.9 * weights


def test_mixed_types_and_a_bad_profile_are_reported(bundles):
    bundle, uint8 = bundles["tiny"], np.dtype(np.uint8)
    graph, signature = gpu_graph(bundle, Task.STYLE, uint8, "fp16"), Signature(bundle, Task.STYLE)
    small, large = (signature.inputs(Layout((1, side, side, 3), uint8)) for side in (2, 64))
    try:
        assert build_model(graph, small, large, capabilities=[89]).warnings
    except BackendError as error:
        assert "could not build" in str(error)
    cast = next(n for n in graph.graph.node if n.op_type == "Cast" and n.attribute[0].i == 10)
    cast.attribute[0].i = 1
    with pytest.raises(BackendError, match="could not"):
        build_model(graph, large, large, capabilities=[89])


@given(st.integers(4, 1024), st.integers(4, 1024), st.integers(1, 32))
def test_an_optimization_profile_covers_every_batch_that_is_sent_to_it(
    bundles, rows, columns, count
):
    sides = 4 * rows, 4 * columns
    shape = padded_batch(min(count, largest_batch(*sides))), *sides
    wanted = spec(bundles["tiny"], Task.FRAME, sides)
    assert np.all(np.less_equal(wanted.smallest, shape) & np.less_equal(shape, wanted.largest))


def test_the_plugin_is_tried_wherever_it_can_be(bundles, monkeypatch):
    wanted = spec(bundles["faces"], Task.LAYERS)
    assert candidates(wanted) == ["native"]
    monkeypatch.setattr("engine.backends.tensorrt.builder.RTX", False)
    monkeypatch.setattr("engine.backends.tensorrt.builder.RELEASE", (10, 14))
    assert candidates(wanted) == ["native"]
    with pytest.raises(UsageError, match=r"needs TensorRT 10\.15"):
        candidates(replace(wanted, fusion="plugin"))
    monkeypatch.setattr("engine.backends.tensorrt.builder.RELEASE", (10, 15))
    with monkeypatch.context() as without_triton:
        without_triton.setattr("engine.backends.tensorrt.builder.find_spec", lambda _: None)
        assert candidates(wanted) == ["native"]
    assert candidates(wanted) == ["plugin", "native"]
    for fusion in ("plugin", "native"):
        assert candidates(replace(wanted, fusion=fusion)) == [fusion]
    assert candidates(replace(wanted, precision="fp32")) == ["native"]
    assert candidates(replace(wanted, task="READ")) == ["native"]


def test_the_command_builds_for_other_gpus_and_says_that_it_validated_nothing(tmp_path, capsys):
    arguments = ["--capability", "86", "-o", str(tmp_path)]
    assert main(arguments) == 0
    names = {f"{task}-128x128-uint8-fp16.engine" for task in ("read", "style", "frame", "layers")}
    views = "bounds-128x128", "dye-160x192", "expression-160x160", "detail-192x96"
    views += "clip_expression-160x160", "recognise-80x80"
    names |= {f"{view}-uint8-fp16.engine" for view in views}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert capsys.readouterr().err.count("it has not been run") == 10
    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--capability", "86"], 2, "needs -o"),
        (["--capability", "90", "-o", "out"], 2, "no compute capability 90"),
        (["--capability", "86", "-o", "out", "--fusion", "plugin"], 2, "takes no plugins"),
        (["--capability", "86", "-o", "out", "--precision", "fp8"], 1, "capability 89, not 86"),
        (["--size", "0", "64"], 2, "sides must be"),
        (["nowhere"], 2, "no model"),
        *([] if GPU else [([], 1, NO_GPU)]),
    ],
)
def test_errors(tmp_path, monkeypatch, capsys, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())
