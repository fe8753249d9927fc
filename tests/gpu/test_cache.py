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


@pytest.mark.parametrize("suffix", [".engine", ".json"])
@pytest.mark.parametrize("content", [None, b"", b"[]", b"a pl"])
def test_a_damaged_entry_is_rebuilt(bundles, folder, suffix, content):
    builds(bundles["faces"])
    (path,) = folder.glob(f"*{suffix}")
    path.unlink() if content is None else path.write_bytes(content)
    assert builds(bundles["faces"]) and not builds(bundles["faces"])


def test_an_entry_from_another_gpu_is_not_taken_under_our_name(bundles):
    ours, theirs = (EngineCache(bundles["faces"], LIBRARY, gpu) for gpu in (GPU, Gpu("other", 90)))
    theirs.get(SPEC, lambda: VALIDATED)
    for suffix in (".engine", ".json"):
        theirs.path(SPEC).with_suffix(suffix).rename(ours.path(SPEC).with_suffix(suffix))
    assert builds(bundles["faces"]) and ours.timings != theirs.timings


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
        monkeypatch.setattr(module.log, "info", lambda *_: print(file=other.stdin, flush=True))
        assert not builds(bundles["faces"])
    assert other.returncode == 0
