import torch
import torch.nn.functional as F

from dmit_core.training.colour_code import ColourCode, colour_on_white, mean_colour
from dmit_core.training.hair import HairFinder, shade_errors


def test_the_colour_code_is_the_subjects_colour_standardised():
    torch.manual_seed(0)
    colours, pictures = torch.rand(64, 3, 1, 1) * 1.4 - 1, torch.ones(64, 3, 8, 8)
    pictures[:, :, 2:5, 3:] = colours
    torch.testing.assert_close(colour_on_white(pictures), colours, atol=1e-4, rtol=0)
    red, green, blue = colours.flatten(1).T
    axes = torch.stack([red + green + blue, red - blue, 2 * green - red - blue], dim=1)
    right = F.pad((axes - axes.mean(0)) / axes.std(0, correction=0), (0, 5), value=9)
    assert ColourCode()(right, colours) < 1e-6
    assert abs(ColourCode()(right + 0.5, colours) - 0.25) < 1e-3


def test_a_style_means_the_same_place_among_the_shades_of_each_kind():
    torch.manual_seed(0)
    shades, code = 0.05 * torch.randn(200, 3, 1, 1), ColourCode(2)
    dark, fair = torch.eye(2)[:, None].expand(2, 200, 2)
    code(torch.zeros(400, 8), torch.cat([shades + 0.2, shades + 0.7]), torch.cat([dark, fair]))
    style = torch.randn(200, 8).clamp(-1.5, 1.5)
    as_dark, as_fair = code.colour(style, dark), code.colour(style, fair)
    torch.testing.assert_close(as_fair, as_dark + 0.5, atol=1e-3, rtol=0)
    assert as_dark.std(0).min() > 0.03


def test_hair_is_found_by_its_texture_and_wanted_in_a_colour():
    """The hair here hangs lower than the map that the finder learns from knows."""
    torch.manual_seed(0)
    hair = torch.zeros(2, 1, 16, 16)
    hair[..., 2:5, 4:12] = hair[..., 4:14, 3:5] = hair[..., 4:14, 11:13] = 1
    pixels = F.interpolate(hair, 64)

    def face(level):
        return 0.6 + pixels.expand(-1, 3, -1, -1) * (level - 0.6)

    levels = [face(-0.7), hair.expand(-1, 64, -1, -1), torch.zeros(2, 128, 8, 8)]
    finder = HairFinder()
    optimiser = torch.optim.Adam(finder.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        finder.loss(levels, torch.zeros(2)).backward()
        optimiser.step()
    assert ((finder.mask(levels) > 0.5) == F.interpolate(hair, 32)).float().mean() > 0.98
    mask = finder.mask(levels)
    assert (mean_colour(F.avg_pool2d(levels[0], 2), mask) + 0.7).abs().max() < 0.04
    painted = torch.full((2, 3, 32, 32), 0.6)
    right, unchanged = (shade_errors(face(level), painted, mask) for level in (0.2, -0.7))
    assert (right < 0.1 * unchanged).all()
