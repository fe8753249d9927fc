import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from engine.backends.libcuda import Gpu
from engine.backends.tensorrt import engine_cache as module
from engine.backends.tensorrt.engine_cache import EngineCache
from engine.backends.tensorrt.spec import EngineSpec
from engine.backends.tensorrt.validation import Finding, Report
from engine.bundle import open_bundle
from engine.support import cache

GPU, LIBRARY = Gpu("a GPU", 89), "TensorRT 11.1"
SPEC = EngineSpec("FRAME", "uint8", "fp16", "auto", (1, 128, 128), (32, 128, 128))
VALIDATED = (
    b"a plan",
    Report("native", [Finding("plugin", "signal 11"), Finding("native", None, 50, 9)]),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "dmit" / "tensorrt"


def builds(bundle, spec=SPEC, library=LIBRARY, gpu=GPU):
    calls = []
    found = EngineCache(bundle, library, gpu).get(spec, lambda: calls.append(1) or VALIDATED)
    assert found == VALIDATED
    return bool(calls)


def test_an_engine_is_built_once_for_each_thing_that_it_depends_on(bundles, monkeypatch, tmp_path):
    bundle = bundles["faces"]
    assert builds(bundle) and not builds(bundle)
    assert not builds(open_bundle(shutil.copytree(bundle.folder, tmp_path / "moved")))
    assert builds(bundles["tiny"])
    assert builds(bundle, library="TensorRT 11.2")
    assert builds(bundle, gpu=Gpu("another GPU", 89))
    for change in ({"fusion": "native"}, {"precision": "fp32"}, {"largest": (8, 128, 128)}):
        assert builds(bundle, replace(SPEC, **change))
    monkeypatch.setattr(module, "version", lambda _: "another Triton")
    assert builds(bundle)


@pytest.mark.parametrize(
    "damage",
    [
        None,
        lambda _: b"",
        lambda _: b"[]",
        lambda content: content[:-2],
        lambda content: content.replace(b"a plan", b"a flan"),
        lambda content: content.replace(b"native", b"plugin"),
    ],
)
def test_a_damaged_entry_is_rebuilt(bundles, folder, damage):
    builds(bundles["faces"])
    (path,) = folder.glob("*.blob")
    path.unlink() if damage is None else path.write_bytes(damage(path.read_bytes()))
    assert builds(bundles["faces"]) and not builds(bundles["faces"])


@pytest.mark.parametrize("content", [b"", b"[]\na plan", b"{}\na plan"])
def test_an_entry_with_an_unreadable_report_is_rebuilt(bundles, content):
    EngineCache(bundles["faces"], LIBRARY, GPU).entry(SPEC).write(content)
    assert builds(bundles["faces"]) and not builds(bundles["faces"])


def test_an_entry_from_another_gpu_is_not_taken_under_our_name(bundles):
    ours, theirs = (EngineCache(bundles["faces"], LIBRARY, gpu) for gpu in (GPU, Gpu("other", 90)))
    theirs.get(SPEC, lambda: VALIDATED)
    theirs.entry(SPEC).path.rename(ours.entry(SPEC).path)
    assert builds(bundles["faces"]) and ours.timings.path != theirs.timings.path


def test_an_engine_is_still_built_where_the_cache_cannot_be_written(bundles, folder, caplog):
    folder.parent.write_text("a file")
    assert builds(bundles["faces"]) and builds(bundles["faces"])
    assert caplog.text.count("TensorRT engines cannot be kept") == 1


def test_an_interrupted_build_leaves_no_engine_and_no_lock_held(bundles, folder):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        EngineCache(bundles["faces"], LIBRARY, GPU).get(SPEC, interrupt)
    assert {path.suffix for path in folder.iterdir()} <= {".lock"}
    assert builds(bundles["faces"])


def test_of_two_processes_one_builds_and_the_other_waits(bundles, monkeypatch):
    code = """
from tests.gpu.test_cache import *
EngineCache(open_bundle("faces"), LIBRARY, GPU).get(SPEC, lambda: input("building\\n") or VALIDATED)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], **pipes
    ) as other:
        assert other.stdout.readline() == "building\n"
        # It finishes when we say that we are waiting for it.
        monkeypatch.setattr(cache.log, "info", lambda *_: print(file=other.stdin, flush=True))
        assert not builds(bundles["faces"])
    assert other.returncode == 0
