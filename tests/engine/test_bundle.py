import json
import shutil

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import BundleError, Translator
from engine.bundle import open_bundle, write_manifest
from tests.helpers import noise

FILES = ["manifest.json", "weights.safetensors", "generator.onnx", "style_encoder.onnx"]


@pytest.fixture
def folder(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "bundle")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_a_damaged_file_is_named(cli, folder, tmp_path, name, damage):
    content = (folder / name).read_bytes()
    if damage == "missing":
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(content[:-9] + (b"\xff" * 9 if damage == "flipped" else b""))
    assert cli("--model", folder, "--domain", "winter")[0] == 1
    (line,) = cli.stderr.splitlines()
    assert f"is damaged: {name}" in line
    assert list(tmp_path.iterdir()) == [folder]


def test_a_later_format_is_refused(folder):
    (folder / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(BundleError, match="has format 3"):
        open_bundle(folder)


@given(data=st.data(), value=st.sampled_from([-1, 1.5, [None], 10**9]))
def test_a_wrong_value_in_the_manifest_is_refused(tiny_bundle, tmp_path_factory, data, value):
    folder = shutil.copytree(tiny_bundle, tmp_path_factory.mktemp("manifest") / "bundle")
    fields = json.loads((folder / "manifest.json").read_text())
    fields[data.draw(st.sampled_from(sorted(fields)))] = value
    (folder / "manifest.json").write_text(json.dumps(fields))
    with pytest.raises(BundleError):
        open_bundle(folder)


def test_a_graph_cannot_read_weights_from_outside_its_bundle(folder, tiny_model):
    shutil.copy(folder / "weights.safetensors", folder.parent)
    graph = onnx.load(folder / "generator.onnx", load_external_data=False)
    for tensor in graph.graph.initializer:
        for entry in tensor.external_data:
            entry.value = f"../{entry.value}" if entry.key == "location" else entry.value
    (folder / "generator.onnx").write_bytes(graph.SerializeToString())
    write_manifest(folder, tiny_model.manifest())
    with pytest.raises(BundleError, match="is damaged"):
        Translator(folder).translate(noise(16, 16, 3), domain="winter")


def test_a_manifest_that_contradicts_the_graphs_is_refused(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"style_dim": 8', '"style_dim": 9'))
    with pytest.raises(BundleError, match="is damaged"):
        Translator(folder).translate(noise(16, 16, 3), domain="winter", style="random")
