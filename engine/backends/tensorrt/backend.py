"""TensorRT or TensorRT-RTX, on pycuda. Each engine is built and validated on first use."""

from engine.backends.gpu.executor import ExecutorBackend
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.compiler import TensorRtCompiler
from engine.backends.tensorrt.driver import PycudaDriver
from engine.backends.tensorrt.runtime import check_support
from engine.bundle import Bundle


class TensorRtBackend(ExecutorBackend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        super().__init__(bundle, precision)
        driver = PycudaDriver()
        with driver.current():
            check_support(find_gpu())
        self.start(driver, TensorRtCompiler(bundle, self.precision, driver))
