"""When the edit is made: a strength for each frame, and --start, --end and --fade."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from engine import Span, Translator, UsageError
from engine.cli.arguments import parse_arguments
from tests.clips import SMILE, frames_of, write_clip
from tests.helpers import noise, psnr, worst

pytestmark = pytest.mark.usefixtures("warm")


def differing(before, after):
    pairs = zip(frames_of(before), frames_of(after), strict=True)
    return [n for n, (a, b) in enumerate(pairs) if worst(a.to_ndarray(), b.to_ndarray())]


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (range(0, 800, 40), ["--start", "0.2", "--end", "0.6"], range(5, 15)),
        (
            range(0, 800, 40),
            ["--start", "0:00.2", "--end", "0:0:00.6", "--fade", ".1"],
            range(5, 15),
        ),
        ([round(n * 100 / 3) for n in range(12)], ["--start", "0.133333"], range(4, 12)),
        ([500, 533, 600, 610, 800, 833], ["--start", "0.1", "--end", "0.3"], [2, 3]),
        (range(0, 400, 40), ["--end", "0.121"], range(4)),
    ],
)
def test_exactly_the_frames_of_the_span_differ(cli, frame, times, options, expected):
    write_clip("in.mkv", frame, times)
    status, _, printed = cli(
        "in.mkv", "-o", "out.mkv", "--codec", "ffv1", "--json", *options, *SMILE
    )
    assert status == 0 and differing("in.mkv", "out.mkv") == list(expected)
    assert json.loads(printed)["outside"] == len(times) - len(expected)
    assert "no face" not in cli.stderr


def test_an_animation_has_times_too(cli, frame):
    pages = [Image.fromarray(np.roll(frame, n, axis=1)) for n in range(4)]
    pages[0].save("in.png", save_all=True, append_images=pages[1:], duration=[100, 300, 100, 100])
    assert cli("in.png", "-o", "out.png", "--start", "0.4", *SMILE)[0] == 0
    results = ImageSequence.Iterator(Image.open("out.png"))
    assert [worst(a, b) > 0 for a, b in zip(results, pages, strict=True)] == [0, 0, 1, 1]


def test_a_span_past_the_end_is_named(cli, frame):
    write_clip("in.mp4", frame)
    assert cli("in.mp4", "--start", "1:00", *SMILE)[0] == 0
    assert "no frame lies between --start and --end in in.mp4" in cli.stderr


def test_frames_at_strength_0_reach_no_network(faces, frame, monkeypatch):
    rows, run = [], faces._backend.run
    monkeypatch.setattr(faces._backend, "run", lambda *call: rows.append(call[0]) or run(*call))
    monkeypatch.setattr(faces._detector(), "detect", None)
    results = list(faces.translations([frame] * 20, domain="smile", strength=lambda _: 0))
    assert not rows and not any(result.changed for result in results)
    assert [result.number for result in results] == list(range(20))


@pytest.mark.parametrize("library", ["opencv", "torch"])
def test_each_frame_of_a_fade_is_the_smile_of_its_strength(frame, library):
    """Smoothing must not make it lag, and it is no mix of two pictures."""
    strengths = [0, 0.25, 0.5, 1, 1, 0.5, 0, 1]
    with Translator(precision="fp32", face_detector="cascade", pixels=library) as faces:
        results = list(faces.stream([frame] * 8, domain="smile", strength=np.array(strengths)))
        alone = {s: next(faces.stream([frame], domain="smile", strength=s)) for s in set(strengths)}
    for result, strength in zip(results, strengths, strict=True):
        assert psnr(result, alone[strength]) > psnr(frame, alone[1]) + 20
    dissolve = (frame.astype(float) + alone[1]) / 2
    assert psnr(results[2], dissolve) < psnr(results[2], alone[0.5]) - 10


def test_a_batch_takes_a_strength_for_each_picture(seasons):
    pictures = noise(3, 32, 32, 3)
    results = seasons.translate(pictures, domain="winter", strength=[1, 0, 0.5])
    for picture, result, strength in zip(pictures, results, (1, 0, 0.5), strict=True):
        assert worst(result, seasons.translate(picture, domain="winter", strength=strength)) <= 1
    with pytest.raises(UsageError, match="2 strengths for 3 pictures"):
        seasons.translate(pictures, domain="winter", strength=[1, 0])
    with pytest.raises(UsageError, match="more pictures than the 2 strengths"):
        list(seasons.stream(pictures, domain="winter", strength=[1, 0]))
    with pytest.raises(UsageError, match="not 3 for frame 1"):
        list(seasons.stream(pictures, domain="winter", strength=lambda number: 3 * number))


def test_a_span_fades_at_the_ends_that_it_has():
    shares = [Span(1, 3, 0.5)(n / 10, 0.1) for n in range(40)]
    assert not any(shares[:10] + shares[30:]) and set(shares[15:24]) == {1}
    assert all(a < b for a, b in pairwise(shares[9:16]))
    assert shares[10:30] == pytest.approx(shares[10:30][::-1])
    assert Span(end=3, fade=1)(0) == Span(start=1, fade=1)(1e6) == 1


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59_999))
def test_a_time_means_the_same_in_each_form(hours, minutes, milliseconds):
    seconds = 3600 * hours + 60 * minutes + milliseconds / 1000
    tail = f"{milliseconds / 1000:06.3f}"
    for word in (
        f"{seconds:.3f}",
        f"{60 * hours + minutes}:{tail}",
        f"{hours}:{minutes:02}:{tail}",
    ):
        assert parse_arguments(["--list", "--start", word]).start == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *((["--start", word], "not seconds") for word in ("1,5", "1:75", "nan", "1:2:3:4", "")),
        (["--start=-1"], "not seconds"),
        (["--start", "2", "--end", "2"], "must come after"),
        (["--fade", "1"], "needs a start or an end"),
        (["--start", "1"], "is a still picture"),
    ],
)
def test_wrong_times(cli, arguments, cause):
    status, (error,), _ = cli(*arguments, *SMILE)
    assert status == 2 and cause in error
