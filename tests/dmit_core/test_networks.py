import numpy as np
import pytest
import torch

from dmit_core.config import PRESETS
from dmit_core.discriminators import ContentDiscriminator, ImageDiscriminator
from dmit_core.layers import CentralBiases
from dmit_core.networks import DMIT, Edit
from dmit_core.norm import FusedNorm
from dmit_core.training.cpu_norm import CpuNorm
from dmit_core.training.spectral import SpectralNorms


@pytest.mark.parametrize("slope", [0.0, 0.2, 1.0])
@pytest.mark.parametrize("across_channels", [False, True])
def test_fused_norm_equals_its_formula(slope, across_channels):
    rng = np.random.default_rng(0)
    x, residual = rng.normal(3, 2, (2, 2, 4, 5, 7))
    scale, bias = rng.normal(size=(4, 1, 1)), rng.normal(size=(2, 4, 1, 1))
    axes = (1, 2, 3) if across_channels else (2, 3)
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    y = y * scale + bias
    norm = FusedNorm(slope, across_channels=across_channels)
    result = norm(*map(torch.from_numpy, (x, scale, bias, residual)))
    np.testing.assert_allclose(result, np.where(y < 0, slope * y, y) + residual, atol=1e-12)


@pytest.mark.parametrize("across_channels", [False, True])
def test_the_cpus_training_norm_equals_the_plain_one(across_channels):
    torch.manual_seed(0)
    x, direction = (3 + torch.randn(2, 4, 5, 7)).requires_grad_(), torch.randn(2, 4, 5, 7)
    results = [kind(0.2, across_channels=across_channels)(x) for kind in (CpuNorm, FusedNorm)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, direction) for y in results))


def test_the_paper_preset_has_the_papers_shapes():
    config = PRESETS["paper"]
    with torch.device("meta"):
        model, image, domain = DMIT(config), torch.empty(1, 3, 256, 256), torch.empty(1, 2)
        content, (style, _) = model.content_encoder(image), model.style_encoder(image)
        assert content.shape == (1, 256, 64, 64)
        assert style.shape == (1, 8)
        assert model.generator(content, domain, style).shape == image.shape
    weights = [*model.content_encoder.parameters(), *model.generator.parameters()]
    assert round(sum(weight.numel() for weight in weights) / 1e6, 1) == 13.2


def test_both_discriminators_depend_on_the_domain():
    torch.manual_seed(0)
    config, domains = PRESETS["compact"], torch.eye(2)
    scores = ImageDiscriminator(config)(torch.randn(1, 3, 64, 64).repeat(2, 1, 1, 1), domains)
    scores.append(
        ContentDiscriminator(config)(torch.randn(1, 96, 16, 16).repeat(2, 1, 1, 1), domains)
    )
    assert [score.shape[-1] for score in scores] == [8, 4, 2]
    assert all((score[0] - score[1]).abs().max() > 1e-3 for score in scores)


def test_spectral_norm_treats_each_cbin_as_its_own_layer():
    torch.manual_seed(0)
    weight = SpectralNorms(torch.nn.Sequential(CentralBiases(10, [4, 6])), ("0",))()["0.weight"]
    norms = [torch.linalg.svdvals(rows)[0].item() for rows in weight.split([4, 4, 6, 6])]
    assert norms == pytest.approx([1] * 4, abs=1e-5)


@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_spectral_norm_equals_pytorchs_in_value_and_gradient(kind):
    torch.manual_seed(0)
    layer = kind(3, 5, 3)
    norms = SpectralNorms(torch.nn.Sequential(layer), ("0",))
    norms.refine(500)
    ours, direction = norms()["0.weight"], torch.randn_like(layer.weight)
    (our_gradient,) = torch.autograd.grad(ours, layer.weight, direction)
    theirs = torch.nn.utils.parametrizations.spectral_norm(layer, n_power_iterations=500).weight
    theirs.backward(direction)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(our_gradient, layer.parametrizations.weight.original.grad)


def test_an_edit_warps_then_paints():
    image = torch.rand(1, 3, 8, 12)
    logit = torch.full((1, 1, 8, 12), -3.0)
    logit[..., :2, :] = 3
    flow = torch.tensor([2.0, 0.0])[None, :, None, None].expand(1, 2, 8, 12)
    result = Edit(torch.zeros_like(image), logit, flow).apply(image)
    assert not result[..., :2, :].any()
    torch.testing.assert_close(result[..., 2:, :-2], image[..., 2:, 2:])
