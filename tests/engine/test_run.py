import json
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from engine.bundle import SAMPLE
from engine.support.threads import prefetch
from tests.helpers import noise, smile_readings

SMILE = ("--domain", "smile", "--face-detector", "cascade")


def files_under(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def test_with_no_input_the_sample_is_written_before_and_after(cli, faces, portrait):
    status, _, printed = cli("--domain", "smile", "--json")
    summary = json.loads(printed)
    assert (status, summary["frames"], summary["faces"]) == (0, 1, 1) and summary["fps"] > 0
    assert f"on {summary['backend']} at {summary['precision']}" in cli.stderr
    before, after = np.hsplit(np.asarray(Image.open("translated/before-after-smile.png")), 2)
    np.testing.assert_array_equal(before, portrait)
    assert smile_readings(faces, after)[0] > 0.9


def test_list(cli, faces):
    status, _, printed = cli("--list")
    assert status == 0 and len(faces.domains) == 12
    assert all(word in printed for word in [*faces.domains, "Non-commercial"])


def test_a_folder_is_mirrored_and_resumed(cli, portrait):
    names = ["a.jpg", "a.png", "sub/été 写真 a:b %d.JPG"]
    Path("in/sub").mkdir(parents=True)
    for name in names:
        Image.fromarray(portrait[::2, ::2]).save(Path("in", name))
    for litter in ("Thumbs.db", "._a.jpg", "notes.txt", "broken.jpg"):
        Path("in", litter).write_bytes(b"litter")
    status, errors, _ = cli("in", "-o", "in/out", *SMILE)
    assert status == 1 and len(errors) == 1 and "broken.jpg" in errors[0]
    assert "notes.txt" in cli.stderr
    assert files_under("in/out") == names

    Path("in/broken.jpg").unlink()
    Path("in/out/a.png").unlink()
    status, _, printed = cli("in", "-o", "in/out", "--json", *SMILE)
    assert (status, json.loads(printed)["frames"], json.loads(printed)["skipped"]) == (0, 1, 2)
    assert files_under("in/out") == names


def test_a_picture_with_no_face_is_copied(cli):
    Image.fromarray(noise(80, 80, 3)).save("noise.jpg", quality=50)
    assert cli("noise.jpg", *SMILE)[0] == 0
    assert Path("translated/noise.jpg").read_bytes() == Path("noise.jpg").read_bytes()
    assert "no face in 1 of 1" in cli.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["a.jpg", "--domain", "grin"], 2, "unknown domain 'grin': this model has smile,"),
        (["a.jpg", "--model", "cats"], 2, "no model 'cats'"),
        (["a.jpg", "--batch", "0"], 2, "batch must be"),
        (["a.jpg", "--strength", "much"], 2, "--strength"),
        (["a.jpg", "-o", "a.jpg", "--overwrite"], 2, "is an input"),
        (["a.jpg", "-o", ".", "--overwrite"], 2, "is an input"),
        (["a.jpg", "b/a.jpg"], 2, "would both go to"),
        (["a.jpg", "cut.jpg", "-o", "one.png"], 2, "several inputs"),
        (["a.jpg", "-o", "a.mp4"], 2, "both be pictures or videos"),
        (["a.jpg", "-o", "cut.jpg"], 1, "--overwrite"),
        (["a.jpg", "--style", "nothing.png"], 1, "style nothing.png"),
        (["a.jpg", "--face-detector", "a.jpg"], 1, "not a YuNet"),
        (["missing\n.jpg"], 1, "missing\\n.jpg: no such file"),
        (["cut.jpg"], 1, "cut.jpg: corrupt picture"),
        (["empty.png"], 1, "empty.png: not a picture"),
        (["empty.mp4"], 1, "empty.mp4: "),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(cli, tmp_path, arguments, status, cause):
    photo = SAMPLE.read_bytes()
    files = {"a.jpg": photo, "b/a.jpg": photo, "cut.jpg": photo[:9000]}
    files |= {"empty.png": b"", "empty.mp4": b""}
    Path("b").mkdir()
    for name, content in files.items():
        Path(name).write_bytes(content)
    assert cli(*SMILE, *arguments)[0] == status
    (line,) = cli.stderr.splitlines()
    assert line.startswith("error: ") and cause in line
    assert {name: Path(name).read_bytes() for name in files_under(tmp_path)} == files
    assert not Path("translated").exists()


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt(), 130)]
)
def test_a_write_that_stops_half_way_leaves_nothing(cli, tmp_path, monkeypatch, error, status):
    def half_write(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise error

    monkeypatch.setattr(Path, "write_bytes", half_write)
    assert cli(*SMILE)[0] == status
    assert not list(tmp_path.iterdir())


def test_a_background_stage_runs_ahead_and_ends_with_its_block():
    threads, produced, third = threading.active_count(), [], threading.Event()

    def numbers():
        for number in range(100):
            produced.append(number)
            if number == 2:
                third.set()
            yield number

    with prefetch(numbers(), 2) as items:
        assert next(items) == 0
        assert third.wait(10)
    assert produced == [0, 1, 2]
    assert threading.active_count() == threads
