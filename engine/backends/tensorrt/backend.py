"""TensorRT or TensorRT-RTX. An engine that is not in the cache is built when it is first needed."""

import logging

from engine.backends.gpu.admission import admit
from engine.backends.gpu.executor import ExecutorBackend
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.compiler import TensorRtCompiler
from engine.backends.tensorrt.driver import open_driver
from engine.backends.tensorrt.library import check_support
from engine.backends.tensorrt.prebuilt import prebuilt_precision
from engine.bundle import Bundle

log = logging.getLogger(__name__)


class TensorRtBackend(ExecutorBackend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        check_support(gpu := find_gpu())
        fastest, to_build = prebuilt_precision(bundle, gpu), precision
        if precision == "auto":
            precision, to_build = fastest or "fp16", "fp16"
        super().__init__(bundle, precision)
        if not fastest:
            log.info("python -m export.tensorrt builds faster engines than a first run waits for")
        driver = open_driver()
        self.start(driver, TensorRtCompiler(bundle, precision, to_build, driver))
        admit(self, bundle, validates=False)  # each engine is validated as it is built
