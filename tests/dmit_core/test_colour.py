import torch
import torch.nn.functional as F

from dmit_core.training.colour_code import ColourCode, colour_on_white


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
