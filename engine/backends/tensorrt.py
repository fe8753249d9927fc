"""TensorRT or TensorRT-RTX, on pycuda. Each engine is built and proved when it is first needed."""

from engine.bundle import Bundle
from engine.gpu.libcuda import find_gpu
from engine.gpu.pipeline import PipelinedBackend
from engine.tensorrt.driver import PycudaDriver
from engine.tensorrt.engines import Engines
from engine.tensorrt.runtime import check_support


class TensorRtBackend(PipelinedBackend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        super().__init__(bundle, precision)
        driver = PycudaDriver()
        with driver.current():
            check_support(find_gpu())
        self.start(driver, Engines(bundle, self.precision, driver))
