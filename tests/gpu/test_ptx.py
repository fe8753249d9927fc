import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")

import triton

from engine.backends.libcuda import CudaGraph
from engine.backends.tensorrt.nodes import Plugin
from engine.backends.tensorrt.ptx import compile_plugin
from tests.gpu.cases import assert_rounded, exact, operands
from tests.gpu.launch import PLUGINS, measure_and_apply, poisoned_outputs

COMPILED = PLUGINS | {"measure": Plugin.measuring(256)}
CAPABILITIES = 80, 89, 90


@pytest.fixture(scope="module")
def ptx():
    """From another process, since one that interprets the kernels cannot also compile them."""
    code = """
import json
from tests.gpu.test_ptx import CAPABILITIES, COMPILED, compile_plugin
print(json.dumps({n: {c: compile_plugin(p, c) for c in CAPABILITIES} for n, p in COMPILED.items()}))
"""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
    return json.loads(subprocess.check_output(command, cwd=root, env=environment))


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("name", COMPILED)
def test_ptx_is_what_tensorrt_can_launch(ptx, tmp_path, name, capability):
    plugin, (text, threads, shared_bytes) = COMPILED[name], ptx[name][str(capability)]
    ((entry, parameters),) = re.findall(r"\.entry (\w+)\((.*?)\)", text, re.DOTALL)
    expected = ["64"] * len(plugin.inputs) + ["32"] * len(plugin.sizes(1, 1)) + ["64"]
    assert (entry, re.findall(r"\.param \.\w(\d+)", parameters)) == (plugin.name, expected)
    assert re.search(rf"\.(req|max)ntid {threads}\b", text)
    assert shared_bytes <= 48 * 1024  # more would need an attribute that a plugin cannot set
    assert ".version 8.0" in text and ".py" not in text
    assert "ld.global.v4.b32" in text and not re.search(r"(ld|st)\.global\.b16", text)
    (tmp_path / "kernel.ptx").write_text(text)
    target = re.search(r"\.target (\w+)", text)[1]
    assert target.startswith(f"sm_{capability}")
    assemble = [triton.knobs.nvidia.ptxas.path, "-v", f"-arch={target}", "kernel.ptx"]
    report = subprocess.run(assemble, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert " 0 bytes spill stores" in report.stderr


@pytest.mark.parametrize("name", PLUGINS)
@pytest.mark.parametrize(
    ("size", "kind"), [((3, 37, 50), "large mean"), ((1, 8, 8), "flat"), ((2, 270, 480), "noise")]
)
def test_the_plugins_own_ptx_runs_through_pycuda(gpu, name, size, kind):
    cuda = pytest.importorskip("pycuda.driver")
    from engine.backends.tensorrt.pycuda_driver import PycudaDriver

    def launch(plugin, *inputs):
        compiled, x = compile_plugin(plugin, gpu.capability), inputs[0]
        kernel = cuda.module_from_buffer(compiled.text.encode()).get_function(plugin.name)
        arrays, stream = [*inputs, *poisoned_outputs(plugin, x)], driver.stream()
        pinned = [driver.pinned(array.nbytes) for array in arrays]
        buffers = [driver.zeros(array.nbytes, stream) for array in arrays]
        for array, host, buffer in zip(arrays, pinned, buffers, strict=True):
            host[:] = np.frombuffer(array.tobytes(), np.uint8)
            driver.upload(buffer, host, stream)
        *sources, target = (np.uint64(buffer.data_ptr()) for buffer in buffers)
        arguments = [*sources, *map(np.int32, plugin.sizes(*x.shape[1:3]).values()), target]
        shape = {"grid": plugin.variant.grid(*x.shape[:3]), "block": (compiled.threads, 1, 1)}
        graph = CudaGraph(
            lambda _: kernel(*arguments, **shape, shared=compiled.shared_bytes, stream=stream),
            driver.handle(stream),
        )
        graph.launch(driver.handle(stream))
        driver.download(pinned[-1], buffers[-1], stream)
        stream.synchronize()
        graph.close()
        return [pinned[-1].view(arrays[-1].dtype).reshape(arrays[-1].shape).copy()]

    plugin, driver = PLUGINS[name], PycudaDriver()
    with driver.current():
        inputs = operands((*size, plugin.variant.channels), kind)
        (result,), used = measure_and_apply(launch, plugin, inputs)
    assert_rounded(result, exact(plugin.variant, **used))
