"""Compiles a plugin's kernel ahead of time, with no GPU, into PTX that TensorRT can launch."""

import re
from functools import cache
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from dmit_core.kernels import WARPS
from engine.backends.tensorrt.nodes import Plugin
from engine.errors import BackendError

# The driver compiles the PTX, and refuses a version newer than itself. Every CUDA 12 driver
# reads 8.0; later GPUs need later versions, and come with later drivers.
PTX_VERSIONS = {80: 80, 86: 80, 87: 80, 89: 80, 90: 80, 100: 87, 120: 87}
FP8_PTX_VERSION = 81
POINTERS = {"fp32": "*fp32", "fp16": "*fp16", "int8": "*i8", "fp8": "*fp8e4nv"}


class Ptx(NamedTuple):
    text: str  # one entry, with the plugin's name
    threads: int
    shared_bytes: int


@cache
def compile_plugin(plugin: Plugin, capability: int) -> Ptx:
    names, constants = plugin.kernel.arg_names, plugin.constants
    types = {name: POINTERS[kind] for name, kind in plugin.types.items()}
    types |= dict.fromkeys(plugin.sizes(1, 1), "i32") | dict.fromkeys(constants, "constexpr")
    # Without this promise, which TensorRT's allocator keeps, every load is one value wide.
    aligned = {(names.index(name),): [["tt.divisibility", 16]] for name in plugin.types}
    source = ASTSource(plugin.kernel, {name: types[name] for name in names}, constants, aligned)
    version = PTX_VERSIONS.get(capability)
    if version and plugin.eight_bits == "fp8":
        version = max(version, FP8_PTX_VERSION)
    options = {"num_warps": WARPS, "ptx_version": version}
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True  # it holds local paths
        kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    entry, used = kernel.metadata.name, len(names) - len(constants)
    text = _drop_parameters(kernel.asm["ptx"], entry, used)
    text = re.sub(rf"\b{entry}(?=\b|_param_)", plugin.name, text)
    return Ptx(text, 32 * WARPS, kernel.metadata.shared)


def _drop_parameters(text: str, entry: str, first: int) -> str:
    """Triton appends pointers to scratch memory, which TensorRT would not pass."""
    for declaration in re.finditer(rf",\s*\.param [^,()]*\b({entry}_param_(\d+))", text):
        if int(declaration[2]) >= first:
            text = text.replace(declaration[0], "")
            if re.search(rf"\b{declaration[1]}\b", text):
                raise BackendError(f"Triton {triton.__version__} gave {entry} scratch memory")
    return text
