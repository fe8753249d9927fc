"""dmit_core's own networks on cuDNN, with the Triton kernels and CUDA graphs."""

from functools import partial

import torch

from dmit_core.kernel_norm import KernelNorm
from dmit_core.norm import LINEAR
from engine.backends.cuda.compiler import TorchCompiler
from engine.backends.cuda.driver import TorchDriver
from engine.backends.cuda.passes import make_fast, map_type
from engine.backends.gpu.admission import admit, fastest_precision
from engine.backends.gpu.executor import ExecutorBackend
from engine.bundle import Bundle
from engine.bundle.trained import read_bundle
from engine.errors import BackendError, one_line


class CudaBackend(ExecutorBackend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        driver = TorchDriver()
        if precision == "auto":
            precision = fastest_precision(partial(CudaBackend, bundle), bundle)
        super().__init__(bundle, precision)
        with driver.current():
            try:
                KernelNorm(LINEAR)(torch.zeros(1, 8, 2, 2, dtype=torch.float16, device="cuda"))
            except Exception as error:  # it needs a C compiler, and a GPU that it knows
                raise BackendError(f"Triton cannot run a kernel: {one_line(error)}") from error
            model = read_bundle(bundle)
            make_fast(model, precision)
            compiler = TorchCompiler(model, map_type(precision))
        self.start(driver, compiler)
        admit(self, bundle)
