import shutil
from collections import Counter

import onnx
import pytest

from dmit_core.norm import FusedNorm
from engine import Translator
from engine.bundle import BUNDLED_MODELS
from export import bundle
from export.errors import ExportError
from export.onnx import main
from tests.helpers import worst


@pytest.mark.parametrize("name", ["content_encoder", "style_encoder", "generator"])
def test_each_norm_is_one_node_and_sizes_are_free(tiny_model, tiny_bundle, name):
    model = onnx.load(tiny_bundle / f"{name}.onnx")
    operators = Counter(f"{node.domain}::{node.op_type}" for node in model.graph.node)
    modules = getattr(tiny_model.network, name).modules()
    assert operators["dmit::CBIN"] == sum(isinstance(module, FusedNorm) for module in modules)
    assert not [operator for operator in operators if "Norm" in operator]
    assert [(f.domain, f.name) for f in model.functions] == [("dmit", "CBIN")]
    assert sum(bool(d.dim_param) for d in model.graph.input[0].type.tensor_type.shape.dim) == 3
    if name == "generator":
        assert operators["::Gemm"] + operators["::MatMul"] == 1


def test_graphs_hold_no_local_paths(tiny_bundle):
    for folder in (tiny_bundle, BUNDLED_MODELS / "faces"):
        assert b".py" not in b"".join(path.read_bytes() for path in folder.glob("*.onnx"))


def test_with_no_arguments_the_bundled_model_is_exported(tmp_path, monkeypatch, faces, portrait):
    monkeypatch.chdir(tmp_path)
    assert main([]) == 0
    with Translator("bundles/faces", precision="fp32", face_detector="cascade") as exported:
        assert exported.manifest == faces.manifest
        smiles = (engine.translate(portrait, domain="smile") for engine in (exported, faces))
        assert worst(*smiles) <= 1


def test_an_export_that_differs_from_pytorch_is_not_written(
    tiny_model, tiny_bundle, tmp_path, monkeypatch
):
    def with_a_wrong_slope(model, folder):
        shutil.copytree(tiny_bundle, folder, dirs_exist_ok=True)
        graph = onnx.load(folder / "generator.onnx", load_external_data=False)
        norm = next(node for node in graph.graph.node if node.op_type == "CBIN")
        next(attribute for attribute in norm.attribute if attribute.name == "slope").f = 0.1
        (folder / "generator.onnx").write_bytes(graph.SerializeToString())

    monkeypatch.setattr(bundle, "write_graphs", with_a_wrong_slope)
    with pytest.raises(ExportError, match="differs from PyTorch"):
        bundle.write_bundle(tiny_model, tmp_path / "new" / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["nowhere"], 1, "nowhere: no such folder"),
        (["notes"], 1, "is not a checkpoint"),
        (["run"], 1, "is damaged"),
        (["tiny", "-o", "notes", "--overwrite"], 1, "is not a bundle"),
        (["tiny", "-o", "tiny"], 1, "--overwrite"),
        (["tiny", "--domains", "a,b,c"], 2, "has 2 domains"),
        (["tiny", "--domains", "a,b:c"], 2, "cannot name a domain"),
    ],
)
def test_errors(tiny_bundle, tmp_path, monkeypatch, capsys, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bundle, "tiny")
    for file in (tmp_path / "notes" / "a.txt", tmp_path / "run" / "translator.safetensors"):
        file.parent.mkdir()
        file.write_text("text")
    before = sorted(tmp_path.rglob("*"))
    assert main(arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(tmp_path.rglob("*")) == before
