"""Where there is no GPU, Triton interprets the kernels. It must be told before it is imported."""

import os

from engine.backends.libcuda import find_gpu
from engine.errors import BackendError

try:
    GPU, NO_GPU = find_gpu(), None
except BackendError as error:
    GPU, NO_GPU = None, str(error)
    os.environ["TRITON_INTERPRET"] = "1"
