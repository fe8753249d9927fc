from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("triton")

from dmit_core.kernel_norm import KernelNorm, with_border
from dmit_core.kernels import Variant
from dmit_core.norm import FusedNorm
from engine.backends.cuda.stem import StripConv
from engine.backends.tensorrt.nodes import Plugin
from tests.gpu.cases import assert_rounded, exact, operands
from tests.gpu.launch import PLUGINS, measure_and_apply, with_triton

# The interpreter also computes the lanes that are masked out.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


def check(device, plugin, size, kind):
    inputs = operands((*size, plugin.variant.channels), kind)
    (result,), used = measure_and_apply(partial(with_triton, device), plugin, inputs)
    assert_rounded(result, exact(plugin.variant, **used))


@pytest.mark.parametrize("name", PLUGINS)
@pytest.mark.parametrize(
    ("size", "kind"),
    [
        ((2, 8, 8), "noise"),
        ((1, 13, 21), "large mean"),
        ((1, 9, 17), "flat"),
        ((1, 17, 9), "corner"),
    ],
)
def test_kernels_match_float64(device, name, size, kind):
    check(device, PLUGINS[name], size, kind)


@pytest.mark.parametrize("across_channels", [False, True])
def test_more_runs_than_one_merge_takes(device, across_channels):
    variant = Variant(8, across_channels=across_channels)
    assert variant.grid(1, 47, 49)[1] > 16
    check(device, Plugin(variant, ("x", "moments")), (1, 47, 49), "large mean")


@pytest.mark.parametrize(
    ("name", "size", "kind"),
    [
        ("residual", (33, 64, 64), "noise"),
        ("instance", (1, 1080, 1920), "corner"),
        ("layer", (1, 2160, 3840), "large mean"),
    ],
)
def test_large_sizes(gpu, name, size, kind):
    check("cuda", PLUGINS[name], size, kind)


@given(st.integers(1, 256), st.integers(2, 4096), st.integers(2, 4096), st.integers(1, 512))
def test_no_run_is_empty_and_all_have_room(batch, height, width, channels):
    variant, pixels = Variant(channels), height * width
    blocks, runs, _ = variant.grid(batch, height, width)
    assert blocks * variant.block == channels
    assert (runs - 1) * -(-pixels // runs) < pixels
    assert 1 <= runs <= variant.moments_shape(batch, height, width)[1]


@pytest.mark.parametrize("across_channels", [False, True])
def test_the_module_equals_the_pytorch_definition(device, across_channels):
    """In FP32, at the smallest bottleneck, with a bias that is a slice of a wider matrix."""
    torch.manual_seed(0)
    x, residual = torch.randn(2, 3, 12, 2, 2, device=device)
    scale, bias = torch.rand(12, 1, 1, device=device), torch.randn(3, 40, 1, 1, device=device)
    norm = KernelNorm(0.2, across_channels=across_channels)
    norm.border = 1
    result = norm(x, scale, bias[:, 5:17], residual)
    expected = FusedNorm(0.2, across_channels=across_channels)(x, scale, bias[:, 5:17], residual)
    whole, border = with_border(result)
    reflected = torch.nn.functional.pad(expected, [border] * 4, "reflect")
    assert border == 1 and whole.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_allclose(result.cpu(), expected.cpu(), atol=1e-5)
    np.testing.assert_allclose(whole.cpu(), reflected.cpu(), atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (1, 3, 12, 20), (1, 3, 5, 37)])
def test_the_stem_in_strips_equals_the_plain_one(device, shape):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(3, 8, 7, padding=3, padding_mode="reflect", bias=False)
    x = torch.rand(shape)
    expected = plain.requires_grad_(False)(x - x.mean((2, 3), keepdim=True))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result = StripConv(plain, torch.float32).to(device)(x.to(device))
    np.testing.assert_allclose(result.cpu(), expected, atol=1e-5)
