"""A bundle's engines on this GPU: from the cache, or built when they are first needed."""

import logging
from dataclasses import replace

from engine.backends.gpu.protocols import Driver, Slots
from engine.backends.libcuda import find_gpu, is_exclusive
from engine.backends.tensorrt.builder import why_no_plugin
from engine.backends.tensorrt.engine_cache import EngineCache, Validated
from engine.backends.tensorrt.library import NAME
from engine.backends.tensorrt.runtime import Engine, Execution
from engine.backends.tensorrt.spec import FUSIONS, EngineSpec
from engine.backends.tensorrt.validation import validate
from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.errors import BackendError, UsageError

log = logging.getLogger(__name__)


def candidates(spec: EngineSpec) -> list[str]:
    reason = why_no_plugin(spec)
    if spec.fusion == "auto":
        return ["native"] if reason else list(FUSIONS)
    if spec.fusion == "plugin" and reason:
        raise UsageError(reason)
    return [spec.fusion]


def open_cache(bundle: Bundle) -> EngineCache:
    return EngineCache(bundle, NAME, find_gpu())


def validated(
    bundle: Bundle, spec: EngineSpec, cache: EngineCache, *, isolated: bool = True
) -> Validated:
    fusions = candidates(spec)
    return cache.get(spec, lambda: validate(bundle, spec, fusions, cache.timings, isolated))


class TensorRtCompiler:
    """The executor's `Compiler`. It prefers the engines that `export.tensorrt` chose.

    Where there is none, pictures are waiting. So it makes one build, at `to_build` and with no
    plugin, where the export compares up to four.
    """

    def __init__(self, bundle: Bundle, precision: str, to_build: str, driver: Driver) -> None:
        self._bundle, self._precisions, self._driver = bundle, (precision, to_build), driver
        self._cache = open_cache(bundle)
        self._loaded: dict[EngineSpec, Engine] = {}
        with driver.current():
            self._stream = driver.stream()

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Execution:
        image, manifest = inputs["image"].layout, self._bundle.manifest
        chosen = [EngineSpec.covering(task, image, manifest, p) for p in self._precisions]
        spec = next(filter(self._cache.holds, chosen), replace(chosen[-1], fusion="native"))
        if spec not in self._loaded:
            self._loaded[spec] = self._load(spec)
        return Execution(self._loaded[spec], inputs, outputs, self._stream)

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].save_kernels()
        self._stream = None

    def _load(self, spec: EngineSpec) -> Engine:
        def plan() -> bytes:
            # This process already holds the GPU, which in exclusive mode shuts a child out.
            return validated(self._bundle, spec, self._cache, isolated=not is_exclusive())[0]

        cached, kernels = plan(), self._cache.kernels(spec)
        try:
            return Engine(cached, self._driver, kernels)
        except BackendError as error:
            log.warning("%s; building it again", error)
            self._cache.entry(spec).discard()
            return Engine(plan(), self._driver, kernels)
