import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from engine import Translator
from engine.backends.openvino import backend as openvino
from engine.backends.openvino import compiled_cache
from engine.bundle import open_bundle
from engine.bundle.tasks import Task
from tests.helpers import noise, worst


@pytest.fixture
def blobs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: sorted(tmp_path.glob("dmit/openvino/*.blob"))


def translate(bundle, size=32, **settings):
    with Translator(bundle, backend="openvino", **settings) as translator:
        return translator.translate(noise(size, size, 3), domain="winter")


def test_a_warm_run_compiles_nothing_and_gives_the_same(tiny_bundle, blobs, monkeypatch):
    cold = translate(tiny_bundle)
    monkeypatch.setattr(openvino.OpenVinoBackend, "_compile", pytest.fail)
    assert (translate(tiny_bundle) == cold).all() and len(blobs()) == 2


def test_a_warm_command_does_not_import_onnx(blobs, tmp_path):
    code = "import sys, engine.run; engine.run.main(sys.argv[1:]); print('onnx' in sys.modules)"
    command = [sys.executable, "-c", code, "--domain", "smile", "--backend", "openvino"]
    command += ["-o", tmp_path / "out.png", "--overwrite"]
    assert [subprocess.check_output(command, text=True) for _ in range(2)] == ["True\n", "False\n"]


def test_a_damaged_cache_rebuilds_itself(tiny_bundle, blobs):
    cold = translate(tiny_bundle)
    cut, flipped = blobs()
    cut.write_bytes(cut.read_bytes()[:1000])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 3 : len(content) // 2] = b"\x7f" * (
        len(content) // 2 - len(content) // 3
    )
    flipped.write_bytes(content)
    assert (translate(tiny_bundle) == cold).all()
    assert cut.stat().st_size > 1000 and flipped.read_bytes() != content


def test_the_cache_is_bounded(tiny_bundle, blobs, monkeypatch):
    translate(tiny_bundle)
    first = blobs()
    monkeypatch.setattr(
        compiled_cache.GRAPHS, "max_bytes", sum(b.stat().st_size for b in first) + 2000
    )
    translate(tiny_bundle, 48)
    assert len(blobs()) == 2 and not set(first) & set(blobs())


def test_a_cpu_with_other_instructions_compiles_its_own_graphs(tiny_bundle, blobs, monkeypatch):
    translate(tiny_bundle)
    assert np.show_config("dicts")["SIMD Extensions"]
    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": {"found": ["other"]}})
    translate(tiny_bundle)
    assert len(blobs()) == 4


def test_a_cache_that_cannot_be_written_is_named(tiny_bundle, blobs, tmp_path, caplog):
    (tmp_path / "dmit").write_text("a file")
    assert translate(tiny_bundle).shape == (32, 32, 3)
    assert caplog.text.count("compiled graphs cannot be kept") == 1


@pytest.mark.parametrize("model", ["seasons", "faces"])
def test_one_content_encoding_serves_many_styles(request, model, frame, monkeypatch):
    translator, encoded = request.getfixturevalue(model), []
    options = {"domain": translator.domains[0], "region": "frame"}
    styles = translator.prepare(samples=3, seed=1, **options).style
    alone = [translator.translate(frame, style=style, **options) for style in styles]
    run = openvino.OpenVinoBackend._run

    def counted(self, task, part, inputs):
        if "domain" in inputs or part == "content":
            encoded.append(len(inputs["image"]) * (part != "generator"))
        return run(self, task, part, inputs)

    monkeypatch.setattr(openvino.OpenVinoBackend, "_run", counted)
    assert worst(translator.translate(frame, samples=3, seed=1, **options), np.stack(alone)) <= 1
    assert worst(translator.translate([frame] * 3, style=styles, **options), np.stack(alone)) <= 1
    assert sum(encoded) == 2


@pytest.fixture
def pictures_seen(monkeypatch):
    seen, run = Counter(), openvino.OpenVinoBackend.run

    def counted(self, task, inputs):
        seen[task] += len(inputs["image"])
        return run(self, task, inputs)

    monkeypatch.setattr(openvino.OpenVinoBackend, "run", counted)
    return seen


def test_samples_are_read_once_and_never_encoded(faces, frame, pictures_seen):
    faces.translate(frame, domain="old", region="frame", samples=3)
    assert (pictures_seen[Task.READ], pictures_seen[Task.STYLE]) == (1, 0)


def test_only_pictures_that_keep_their_style_are_encoded(seasons, pictures_seen):
    pictures, given = noise(8, 32, 32, 3), np.ones(8)

    def source():
        for number, picture in enumerate(pictures):
            stream.update(style=given if number % 2 else "keep")
            yield picture

    stream = seasons.stream(source(), domain="winter", temporal=False)
    results = list(stream)
    assert pictures_seen[Task.STYLE] == 4
    for number, style in ((6, "keep"), (7, given)):
        alone = seasons.translate(pictures[number], domain="winter", style=style)
        assert worst(results[number], alone) <= 1


def test_a_generator_that_redraws_needs_no_reader_when_nothing_is_kept():
    class Redrawing(openvino.OpenVinoBackend):
        def run(self, task, inputs):
            tasks.append(task)
            return {"frame": inputs["image"]} if task is Task.FRAME else super().run(task, inputs)

    bundle = open_bundle("faces")
    redraws = replace(bundle, manifest=replace(bundle.manifest, edits=False))
    translator = Translator(redraws, backend=Redrawing(bundle, "fp32"))
    for domain, is_read in ((np.eye(12)[0], False), ("smile", True)):
        tasks = []
        translator.translate(noise(128, 128, 3), domain=domain, region="frame")
        assert (Task.READ in tasks) == is_read
