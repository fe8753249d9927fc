"""Builds one strongly typed engine, on TensorRT or TensorRT-RTX."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from engine.backends.gpu.eight_bits import FORMATS, check_support
from engine.backends.gpu.passes import gpu_graph
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.library import NAME, RELEASE, RTX, checked, logger, trt
from engine.backends.tensorrt.spec import EngineSpec
from engine.bundle import Bundle
from engine.bundle.signature import Signature
from engine.bundle.tasks import DMIT_TASKS, Layouts, Task
from engine.errors import BackendError, UsageError

PLUGIN_RELEASE = 10, 15


class Built(NamedTuple):
    plan: bytes
    warnings: list[str]


def why_no_plugin(spec: EngineSpec) -> str | None:
    if RTX:
        return "TensorRT-RTX takes no plugins"
    if RELEASE < PLUGIN_RELEASE:  # before it, the plugin layer reuses a stale expression builder
        return f"the plugin needs TensorRT 10.15, and this is {NAME}"
    if not find_spec("triton"):
        return "the plugin needs Triton, which runs on Linux"
    if spec.precision == "fp32":
        return "the plugin is not for fp32"
    if Task[spec.task] not in DMIT_TASKS:
        return "the graph has no norm to fuse"
    return None


def build(
    bundle: Bundle,
    spec: EngineSpec,
    timing_cache: Path | None = None,
    capabilities: Sequence[int] = (),
) -> Built:
    """For the GPU at hand; or on TensorRT-RTX, which needs none, for those `capabilities`."""
    task, image_type = Task[spec.task], np.dtype(spec.image_type)
    if spec.precision in FORMATS:
        check_support(bundle.ranges, spec.precision, min(capabilities or [find_gpu().capability]))
    graph = partial(gpu_graph, bundle, task, image_type, spec.precision)
    if spec.fusion == "plugin":
        if reason := why_no_plugin(spec):
            raise UsageError(reason)
        from engine.backends.tensorrt.nodes import Plugin, insert_plugins
        from engine.backends.tensorrt.plugin import register

        plugins: dict[str, Plugin] = {}
        model = graph(partial(insert_plugins, plugins=plugins))
        for plugin in plugins.values():
            register(plugin, find_gpu().capability)
    else:
        model = graph()
    signature = Signature(bundle, task)
    smallest, largest = (signature.inputs(spec.image(s)) for s in (spec.smallest, spec.largest))
    return build_model(model, smallest, largest, timing_cache, capabilities)


def build_model(
    model: onnx.ModelProto,
    smallest: Layouts,
    largest: Layouts,
    timing_cache: Path | None = None,
    capabilities: Sequence[int] = (),
) -> Built:
    logger().warnings.clear()
    builder = trt.Builder(logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse(model.SerializeToString()):
        raise BackendError(f"{NAME} could not read the graph: {parser.get_error(0).desc()}")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    for name, (shape, _) in largest.items():
        profile.set_shape(name, smallest[name].shape, shape, shape)
    if largest:  # a graph of one fixed shape needs no optimization profile
        checked(config.add_optimization_profile(profile) >= 0, "add the optimization profile")
    if RTX:  # it times nothing as it builds, and has no use for a timing cache
        _set_capabilities(config, capabilities)
        timing_cache = None
    else:
        config.clear_flag(trt.BuilderFlag.TF32)  # what the graph calls FP32 has to be
    if timing_cache:
        _load_timings(config, timing_cache)
    plan = checked(builder.build_serialized_network(network, config), "build the engine")
    if timing_cache:
        timing_cache.write_bytes(bytes(config.get_timing_cache().serialize()))
    return Built(bytes(plan), list(dict.fromkeys(logger().warnings)))


def _set_capabilities(config: Any, capabilities: Sequence[int]) -> None:
    known = trt.ComputeCapability.__members__
    if unknown := [number for number in capabilities if f"SM{number}" not in known]:
        allowed = ", ".join(name[2:] for name in known if name.startswith("SM"))
        raise UsageError(f"{NAME} has no compute capability {unknown[0]}: use {allowed}")
    targets = [known[f"SM{number}"] for number in capabilities] or [known["CURRENT"]]
    config.num_compute_capabilities = len(targets)
    for index, target in enumerate(targets):
        checked(config.set_compute_capability(target, index), f"build for {target.name}")


def _load_timings(config: Any, path: Path) -> None:
    """A cache that is damaged, or from another GPU, is started again."""
    for saved in (path.read_bytes() if path.exists() else b"", b""):
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            return
    checked(False, "start a timing cache")
