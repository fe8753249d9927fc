import torch
import torch.nn.functional as F

from dmit_core.training.colour_code import ColourCode, colour_on_white
from dmit_core.training.hair import HairFinder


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


def test_hair_is_found_by_its_texture_and_wanted_in_the_examples_colour():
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
    assert (finder.colour(levels) - 0.15).abs().max() < 0.02
    wanted = torch.full((2, 3, 1, 1), 0.6)
    right, unchanged = (finder.shade_error(face(level), levels, wanted) for level in (0.2, -0.7))
    assert (right < 0.1 * unchanged).all()
