import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from engine import UsageError
from engine.sheets import CELL, GAP, LABEL_HEIGHT
from tests.clips import SMILE, frames_of, rgb, write_clip
from tests.helpers import noise, psnr, smile_readings, worst


@pytest.fixture
def hills(cli, tiny_bundle, frame):
    """Runs the command line with the whole-frame model, beside three pictures."""
    for name, picture in {
        "a": frame[:CELL],
        "b": frame[-CELL:] // 3,
        "c": noise(64, 64, 3),
    }.items():
        Image.fromarray(picture).save(f"{name}.png")
    return lambda *arguments: cli("--model", tiny_bundle, "--precision", "fp32", *arguments)


def opened(path):
    return np.asarray(Image.open(path))


def cells(path):
    sheet, pitch = opened(path), CELL + GAP
    assert all(
        label.min() < 100 for label in np.hsplit(sheet[:LABEL_HEIGHT], sheet.shape[1] // pitch)
    )
    grid = sheet[LABEL_HEIGHT:].reshape(-1, pitch, sheet.shape[1] // pitch, pitch, 3)
    return grid[:, :CELL, :, GAP // 2 : GAP // 2 + CELL].swapaxes(1, 2)


def test_samples_are_the_same_in_the_api_and_the_command_line(hills, seasons):
    samples = seasons.translate(opened("a.png"), domain="winter", samples=3, seed=5)
    assert worst(samples[0], samples[1]) > 10
    single = seasons.translate(opened("a.png"), domain="winter", style="random", seed=5)
    assert worst(samples[0], single) <= 1
    assert hills("a.png", "c.png", "--domain", "winter", "--samples", 3, "--seed", 5)[0] == 0
    assert worst([opened(f"translated/a-{k}.png") for k in (1, 2, 3)], samples) == 0
    assert seasons.translate(noise(2, 16, 16, 3), domain="winter", samples=3).shape[:2] == (2, 3)


def test_samples_of_a_video(hills, seasons):
    write_clip("in.mp4", opened("a.png"))
    assert (
        hills("in.mp4", "--domain", "winter", "--samples", 2, "--seed", 5, "--quality", 0)[0] == 0
    )
    expected = seasons.translate(frames_of("in.mp4")[0], domain="winter", samples=2, seed=5)
    for number, frame in enumerate(expected, 1):
        assert psnr(rgb(frames_of(f"translated/in-{number}.mp4")[0]), rgb(frame)) > 45


def test_every_option_means_the_same_on_the_command_line(hills, seasons):
    options = {"domain": "summer:0.3,winter:0.7", "strength": 0.6, "style": "b.png", "max_size": 99}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert hills("a.png", *words)[0] == 0
    assert worst(opened("translated/a.png"), seasons.translate(opened("a.png"), **options)) == 0


def test_selecting_a_face_on_the_command_line(cli, frame):
    Image.fromarray(np.hstack([frame, frame])).save("two.png")
    assert json.loads(cli("two.png", "--select", 2, "--json", *SMILE)[2])["faces"] == 1
    left, right = np.hsplit(opened("translated/two.png"), 2)
    assert worst(left, frame) == 0 < worst(right, frame)
    cli("two.png", "--select", 3, "--overwrite", *SMILE)
    assert "no face number 3 in 1 of 1" in cli.stderr


def test_a_sheet_of_domains(cli, faces):
    assert cli("--sheet", "domains", "--face-detector", "cascade")[0] == 0
    (row,) = cells("translated/sheet-domains.png")
    assert len(row) == 1 + len(faces.domains)
    assert smile_readings(faces, row[1])[0] > 0.9 > 0.5 > smile_readings(faces, row[2])[0]


def test_a_sheet_of_styles(hills, seasons):
    styles = "--style", "b.png", "--style", "c.png"
    assert hills("a.png", "b.png", "--sheet", "styles", "--domain", "winter", *styles)[0] == 0
    examples, first, second = cells("translated/sheet-styles.png")
    assert worst([examples[1], second[0]], opened("b.png")) == 0
    assert worst(first[2], seasons.translate(opened("a.png"), domain="winter", style="c.png")) <= 1


def test_a_sheet_of_blends(hills, seasons):
    styles = "--style", "b.png", "--style", "c.png"
    assert hills("a.png", "--sheet", "blend", "--domain", "summer,winter", *styles)[0] == 0
    grid, picture = cells("translated/sheet-blend.png")[:, 1:], opened("a.png")
    ends = [seasons.prepare(domain="winter", style=name).style for name in ("b.png", "c.png")]
    assert worst(grid[0, 0], seasons.translate(picture, domain="summer", style=ends[0])) <= 1
    assert worst(grid[4, 4], seasons.translate(picture, domain="winter", style=ends[1])) <= 1
    middle = seasons.translate(picture, domain=[0.75, 0.25], style=np.mean(ends, axis=0))
    assert worst(grid[2, 1], middle) <= 1 < worst(grid[2, 1], grid[2, 2])


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["a.png", "--samples", "0"], 2, "samples must be"),
        (["a.png", "--samples", "999999999"], 2, "samples must be"),
        (["a.png", "--samples", "2", "--style", "b.png"], 2, "leave the style out"),
        (["a.png", "--style", "b.png", "--style", "c.png"], 2, "only a sheet"),
        (["a.png", "--select", "1"], 2, "region is frame"),
        (["a.png", "--max-size", "9999"], 2, "from 16 to 4096"),
        (["a.png", "--text", "snow"], 2, "not both"),
        (["a.png", "--sheet", "blend"], 2, "two domains"),
        (["a.png", "--sheet", "domains", "-o", "a.png", "--overwrite"], 2, "is an input"),
        (["a.png", "--sheet", "domains", "-o", "b.png"], 1, "--overwrite"),
        (["gone.png", "--sheet", "domains"], 1, "gone.png: no such file"),
        (["-"], 2, "needs -o"),
        (["a.png", "-o", "-"], 2, "both be pictures or videos"),
        (["-", "-o", "-", "--json"], 2, "stdout"),
    ],
)
def test_wrong_calls(hills, arguments, status, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    got, (error,), _ = hills("--domain", "winter", *arguments)
    assert got == status and cause in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("select", [0, -1, 1.5, "biggest"])
def test_a_wrong_selection(faces, select):
    with pytest.raises(UsageError, match="select must be"):
        faces.prepare(domain="smile", select=select)
