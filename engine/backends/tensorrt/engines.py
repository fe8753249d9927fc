"""A bundle's engines on this GPU: from the cache, or built when they are first needed."""

import logging
from typing import Any

from engine.backends.gpu.protocols import Driver, Slots
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.builder import why_no_plugin
from engine.backends.tensorrt.engine_cache import EngineCache, Proven
from engine.backends.tensorrt.library import NAME
from engine.backends.tensorrt.recipe import FUSIONS, Recipe
from engine.backends.tensorrt.runtime import Execution, load_engine
from engine.backends.tensorrt.validation import prove
from engine.bundle import Bundle
from engine.bundle.tasks import Task
from engine.errors import BackendError, UsageError

log = logging.getLogger(__name__)


def candidates(recipe: Recipe) -> list[str]:
    reason = why_no_plugin(recipe)
    if recipe.fusion == "auto":
        return ["native"] if reason else list(FUSIONS)
    if recipe.fusion == "plugin" and reason:
        raise UsageError(reason)
    return [recipe.fusion]


def open_cache(bundle: Bundle) -> EngineCache:
    return EngineCache(bundle, NAME, find_gpu())


def proven(bundle: Bundle, recipe: Recipe, cache: EngineCache) -> Proven:
    fusions = candidates(recipe)
    return cache.get(recipe, lambda: prove(bundle, recipe, fusions, cache.timings))


class Engines:
    """The pipeline's `Compiler`."""

    def __init__(self, bundle: Bundle, precision: str, driver: Driver) -> None:
        self._bundle, self._precision, self._driver = bundle, precision, driver
        self._cache = open_cache(bundle)
        self._loaded: dict[Recipe, Any] = {}

    def compile(self, task: Task, inputs: Slots, outputs: Slots) -> Execution:
        image = inputs["image"].layout
        recipe = Recipe.covering(task, image, self._bundle.manifest, self._precision)
        if recipe not in self._loaded:
            self._loaded[recipe] = self._load(recipe)
        return Execution(self._loaded[recipe], self._driver, inputs, outputs)

    def close(self) -> None:
        self._loaded.clear()

    def _load(self, recipe: Recipe) -> Any:
        plan, _ = proven(self._bundle, recipe, self._cache)
        try:
            return load_engine(plan)
        except BackendError as error:
            log.warning("%s; building it again", error)
            self._cache.discard(recipe)
            return load_engine(proven(self._bundle, recipe, self._cache)[0])
