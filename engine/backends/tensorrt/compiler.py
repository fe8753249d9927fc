"""A bundle's engines on this GPU: from the cache, or built when they are first needed."""

import logging
from typing import Any

from engine.backends.gpu.protocols import Driver, Slots
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.builder import why_no_plugin
from engine.backends.tensorrt.engine_cache import EngineCache, Validated
from engine.backends.tensorrt.library import NAME
from engine.backends.tensorrt.runtime import Execution, load_engine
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


def validated(bundle: Bundle, spec: EngineSpec, cache: EngineCache) -> Validated:
    fusions = candidates(spec)
    return cache.get(spec, lambda: validate(bundle, spec, fusions, cache.timings))


class TensorRtCompiler:
    """The executor's `Compiler`."""

    def __init__(self, bundle: Bundle, precision: str, driver: Driver) -> None:
        self._bundle, self._precision, self._driver = bundle, precision, driver
        self._cache = open_cache(bundle)
        self._loaded: dict[EngineSpec, Any] = {}

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Execution:
        image = inputs["image"].layout
        spec = EngineSpec.covering(task, image, self._bundle.manifest, self._precision)
        if spec not in self._loaded:
            self._loaded[spec] = self._load(spec)
        return Execution(self._loaded[spec], self._driver, inputs, outputs)

    def close(self) -> None:
        self._loaded.clear()

    def _load(self, spec: EngineSpec) -> Any:
        plan, _ = validated(self._bundle, spec, self._cache)
        try:
            return load_engine(plan)
        except BackendError as error:
            log.warning("%s; building it again", error)
            self._cache.entry(spec).discard()
            return load_engine(validated(self._bundle, spec, self._cache)[0])
