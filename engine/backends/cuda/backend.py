"""dmit_core's own networks on cuDNN, with the Triton kernels and CUDA graphs."""

import torch

from dmit_core.kernel_norm import KernelNorm
from dmit_core.norm import LINEAR
from engine.backends.cuda.compiler import TorchCompiler
from engine.backends.cuda.driver import TorchDriver
from engine.backends.cuda.passes import make_fast
from engine.backends.gpu.executor import ExecutorBackend
from engine.bundle import Bundle
from engine.bundle.trained import read_bundle
from engine.errors import BackendError, one_line

TYPES = {"fp16": torch.float16, "fp32": torch.float32}


class CudaBackend(ExecutorBackend):
    def __init__(self, bundle: Bundle, precision: str) -> None:
        super().__init__(bundle, precision)
        if not torch.cuda.is_available():
            raise BackendError(f"PyTorch {torch.__version__} cannot use this GPU or its driver")
        driver, dtype = TorchDriver(), TYPES[self.precision]
        with driver.current():
            try:
                KernelNorm(LINEAR)(torch.zeros(1, 8, 2, 2, dtype=dtype, device="cuda"))
            except Exception as error:  # it needs a C compiler, and a GPU that it knows
                raise BackendError(f"Triton cannot run a kernel: {one_line(error)}") from error
            model = read_bundle(bundle)
            make_fast(model, dtype)
            compiler = TorchCompiler(model, dtype)
        self.start(driver, compiler)
