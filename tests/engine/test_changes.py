"""What a compositor is given: boxes, landmarks, tracks and mattes."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from engine import Surface, Translator
from tests.clips import MILLISECONDS, SMILE, frames_of, write_clip
from tests.helpers import as_surface, scene, worst

pytestmark = pytest.mark.usefixtures("warm")


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_face_has_a_box_and_landmarks_that_can_be_given_back(faces, frame):
    (face,) = faces.find_faces(frame)
    (x, y, width, height), (left_eye, right_eye, _, *mouth) = face.box, face.landmarks
    assert (face.landmarks > (x, y)).all() and (face.landmarks < (x + width, y + height)).all()
    assert worst([left_eye, right_eye], [(111, 95), (150, 93)]) < 6  # as seen in the picture
    assert worst(np.mean(mouth, axis=0), (132, 135)) < 6
    expected = faces.translate(frame, domain="smile")
    assert worst(faces.translate(frame, domain="smile", faces=face.landmarks), expected) <= 8
    (again,) = faces.translations([frame], domain="smile", faces=[face.box], temporal=False)
    assert worst(again.found[0].landmarks, face.landmarks) < 2


def test_a_translation_still_unpacks_into_three(faces, frame):
    (result,) = faces.translations([frame], domain="smile")
    picture, count, changed = result
    assert picture is result.picture and (count, changed, result.matte) == (1, True, None)
    assert pickle.loads(pickle.dumps(result)).found[0].id == 1


def test_tracks_follow_each_face_and_say_which_was_edited(cli, frame):
    write_clip("in.mp4", scene(frame, (20, 40), (420, 60)))
    assert cli("in.mp4", "--select", 2, "--end", 0.3, "--tracks", "t.jsonl", *SMILE)[0] == 0
    lines = lines_of("t.jsonl")
    assert [line["frame"] for line in lines] == list(range(6))
    assert [round(1000 * line["seconds"]) + 100 for line in lines] == MILLISECONDS
    described = [[(face["id"], face["edited"]) for face in line["faces"]] for line in lines]
    assert described == [[(1, False), (2, True)]] * 4 + [[]] * 2
    left, right = lines[0]["faces"]
    assert worst(np.subtract(right["box"], left["box"]), (400, 20, 0, 0)) < 3
    assert np.shape(right["landmarks"]) == (5, 2)


@pytest.mark.parametrize("name", ["matte.mkv", "matte.mov", "matte.mp4"])
def test_a_videos_matte_holds_every_change(cli, frame, name):
    write_clip("in.mov", np.rot90(frame), setup=lambda video: video.set_display_rotation(-90))
    options = "-o", "out.mkv", "--codec", "ffv1", "--start", 0.05, "--matte", name
    assert cli("in.mov", *options, *SMILE)[0] == 0
    for old, new, matte in zip(*map(frames_of, ("in.mov", "out.mkv", name)), strict=True):
        assert (matte.time, matte.rotation) == (pytest.approx(old.time), old.rotation)
        white = matte.to_ndarray(format="gray")
        changed = (old.to_ndarray() != new.to_ndarray())[: old.height]
        assert set(np.unique(white)) <= {0, 255} and white[changed].all()
        assert changed.any() == (old.time > 0.15) and white.mean() / 255 <= 3 * changed.mean()


def test_a_pictures_matte_rebuilds_the_result(cli, frame):
    Image.fromarray(frame).save("in.png")
    assert cli("in.png", "-o", "out.png", "--matte", "m.png", "--tracks", "t.jsonl", *SMILE)[0] == 0
    result, matte = (np.asarray(Image.open(name)) for name in ("out.png", "m.png"))
    assert worst(np.where(matte[..., None], result, frame), result) == 0
    assert matte[135, 132] == 255 and not matte[:60].any()
    assert lines_of("t.jsonl")[0]["faces"][0]["edited"]


@pytest.mark.parametrize("kind", ["rgb", "p010"])
def test_a_tensors_matte_is_a_tensor_like_the_hosts(frame, kind):
    surface = as_surface(frame, 10)
    host = frame if kind == "rgb" else surface
    tensor = torch.tensor(frame) if kind == "rgb" else Surface(torch.tensor(surface.data), "bt601")
    with Translator(precision="fp32", face_detector="cascade", pixels="torch") as faces:
        (a,), (b,) = (faces.translations([x], domain="smile", matte=True) for x in (host, tensor))
    assert isinstance(b.matte, torch.Tensor) and a.matte.any()
    assert np.mean(a.matte != b.matte.numpy()) < 0.01


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--matte", "in.mp4", "--overwrite"], 2, "named twice"),
        (["--matte", "out.mkv", "-o", "./out.mkv"], 2, "named twice"),
        (["--matte", "x.mkv", "--tracks", "x.mkv"], 2, "named twice"),
        (["--matte", "matte.png"], 2, "must end in .mkv"),
        (["--tracks", "old.jsonl"], 1, "--overwrite"),
        (["--tracks", "new.jsonl", "--samples", "2"], 2, "one input"),
    ],
)
def test_a_sidecar_replaces_nothing_by_accident(cli, frame, arguments, status, cause):
    write_clip("in.mp4", frame[:32, :32])
    Path("old.jsonl").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    got, (error,), _ = cli("in.mp4", *arguments, *SMILE)
    assert got == status and cause in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_clip_that_fails_leaves_no_sidecar(cli, frame):
    write_clip("whole.mkv", frame, range(0, 2000, 40))
    Path("in.mkv").write_bytes(Path("whole.mkv").read_bytes()[:-1500])
    assert cli("in.mkv", "--tracks", "t.jsonl", "--matte", "m.mkv", *SMILE)[0] == 1
    assert {path.name for path in Path().iterdir()} == {"in.mkv", "whole.mkv"}
