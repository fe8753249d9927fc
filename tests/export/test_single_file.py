import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from engine import Translator
from engine.backends.libraries import import_onnxruntime
from engine.bundle.tasks import Layout
from export.onnx import main
from tests.helpers import psnr, smile_readings

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "without_the_engine.py"
EDITS = {"seasons": "winter", "sketches": "shoe", "faces": "smile"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp(name) / "one.onnx" for name in EDITS}
    for name, path in paths.items():
        assert main([name, "--single-file", str(path), "--domain", EDITS[name]]) == 0
    return paths


def session_of(path):
    return import_onnxruntime().InferenceSession(path.read_bytes())  # with no folder to read from


@pytest.mark.parametrize("name", EDITS)
def test_it_is_one_graph_of_standard_operators(files, name):
    model = onnx.load(files[name])
    assert not model.functions and {node.domain for node in model.graph.node} == {""}
    ends = [
        (v.name, v.type.tensor_type.elem_type) for v in (*model.graph.input, *model.graph.output)
    ]
    assert ends == [("image", onnx.TensorProto.UINT8), ("frame", onnx.TensorProto.UINT8)]
    about = {entry.key: entry.value for entry in model.metadata_props}
    assert "research" in about["licence"].lower() and json.loads(about["edit"])["domain"] == {
        EDITS[name]: 1
    }
    assert b".py" not in b"".join(node.SerializeToString() for node in model.graph.node)


@pytest.mark.parametrize(("count", "size"), [(1, (21, 37)), (2, (128, 128)), (1, (1280, 720))])
def test_a_frame_of_any_size_is_as_the_engine_gives_it(files, portrait, count, size):
    picture = cv2.resize(portrait, size, interpolation=cv2.INTER_AREA)
    pictures = np.stack([picture, picture[::-1]][:count])
    with Translator("seasons", precision="fp32") as seasons:
        expected = seasons.translate(pictures, domain="winter")
    (frames,) = session_of(files["seasons"]).run(None, {"image": pictures})
    assert psnr(frames, expected) >= 45 > psnr(pictures, expected) + 15


def test_an_aligned_face_is_as_the_engine_gives_it(files, faces, portrait):
    session = session_of(files["faces"])
    marks = np.array(json.loads(session.get_modelmeta().custom_metadata_map["landmarks"]))
    matrix, _ = cv2.estimateAffinePartial2D(faces.find_faces(portrait)[0].landmarks, marks)
    crop = cv2.warpAffine(portrait, matrix, session.get_inputs()[0].shape[2:0:-1])
    ((frame,),) = session.run(None, {"image": crop[None]})
    expected = faces.translate(crop, domain="smile", faces=marks)
    assert psnr(frame, expected) >= 45 > psnr(crop, expected) + 10


def test_the_example_needs_no_engine(files, faces, portrait, real_data, tmp_path):
    cv2.imwrite(tmp_path / "in.png", portrait[..., ::-1])
    detector = real_data / "yunet" / "yunet_n_640_640.onnx"
    command = [sys.executable, EXAMPLE, files["faces"], detector, "in.png", "out.png"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert smile_readings(faces, cv2.imread(tmp_path / "out.png")[..., ::-1].copy())[0] > 0.9


@pytest.mark.parametrize("name", EDITS)
def test_tensorrt_rtx_builds_it(files, name):
    if not pytest.importorskip("engine.backends.tensorrt.library").RTX:
        pytest.skip("needs TensorRT-RTX in place of TensorRT")
    from engine.backends.tensorrt.builder import build_model

    model = onnx.load(files[name])
    _, height, width, _ = (dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    ends = [
        {"image": Layout((count, height or side, width or side, 3), np.dtype(np.uint8))}
        for count, side in ((1, 64), (4, 1920))
    ]
    plan, warnings = build_model(model, *ends, capabilities=[89])
    assert 1e6 < len(plan) < 1e8 and not warnings


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--single-file", "new.onnx"], 2, "give a domain"),
        (["--single-file", "new.onnx", "--domain", "wings"], 2, "unknown domain"),
        (["--single-file", "old.onnx", "--domain", "winter"], 1, "--overwrite"),
        (["--single-file", "new.onnx", "--domain", "winter", "-o", "x"], 2, "neither -o"),
        (["--domain", "winter"], 2, "goes with --single-file"),
    ],
)
def test_wrong_calls(tmp_path, monkeypatch, capsys, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    Path("old.onnx").write_text("mine")
    assert main(["seasons", *arguments]) == status
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
