"""The bundled retouching networks, on the portraits that the gallery shows."""

import cv2
import numpy as np
import pytest
from PIL import Image

from dmit_core.faces import View
from engine import Translator
from engine.bundle.tasks import Task
from engine.faces.placement import Placement
from tests.helpers import psnr, scene, smile_readings, worst


@pytest.fixture
def tasks(faces, monkeypatch):
    """Those that the backend is given."""
    seen, run = set(), faces._backend.run
    monkeypatch.setattr(faces._backend, "run", lambda task, x: seen.add(task) or run(task, x))
    return seen


@pytest.fixture(scope="module")
def london(real_data):
    folder = real_data / "london-full" / "neutral_front"
    return lambda name: np.asarray(Image.open(folder / f"{name}_03.jpg"))


def aligned(faces, picture, *edits, size=256):
    """The face's crop of the picture, and the same crop of each edit."""
    (face,) = faces.find_faces(picture)
    matrix, flags = face.placement.matrix(size)[:2], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return [cv2.warpAffine(p, matrix, (size, size), flags=flags) for p in (picture, *edits)]


def teeth(crop):
    """How many pixels of the mouth are bright and pale."""
    _, saturation, value = cv2.split(cv2.cvtColor(crop[178:204, 108:148], cv2.COLOR_RGB2HSV))
    return int(((saturation < 60) & (value > 140)).sum())


@pytest.mark.parametrize(
    ("domain", "scale", "expected"),
    [
        ("smile", 0.5, {Task.EXPRESSION}),
        ("smile", 1.5, {Task.EXPRESSION, Task.DETAIL}),
        ("gray-hair", 1.5, {Task.DYE}),
        ("old,black-hair", 1, {Task.STYLE, Task.LAYERS, Task.BOUNDS, Task.DYE}),
    ],
)
def test_only_the_networks_that_an_edit_needs_run(faces, portrait, tasks, domain, scale, expected):
    faces.translate(cv2.resize(portrait, None, fx=scale, fy=scale), domain=domain)
    assert tasks - {Task.READ} == expected


def test_a_clip_runs_neither_the_fitter_nor_the_detail(faces, portrait, tasks):
    list(faces.stream([cv2.resize(portrait, None, fx=1.5, fy=1.5)], domain="smile"))
    assert tasks - {Task.READ} == {Task.CLIP_EXPRESSION}


def test_a_view_lies_where_it_does_in_the_crop():
    placement = Placement(300 + 200j, 400 + 90j)
    view = placement.view_matrix(View(0.25, 0.5, 128, 32, 16))
    np.testing.assert_allclose(view @ [3, 5, 1], placement.matrix(128) @ [35, 69, 1])


def test_a_gentle_smile_and_one_in_a_clip_paint_no_teeth(faces, london):
    picture = london("042")
    edits = [faces.translate(picture, domain=domain) for domain in ("smile", "smile:0.5")]
    before, whole, half, clip = aligned(
        faces, picture, *edits, *faces.stream([picture], domain="smile")
    )
    assert teeth(whole) > teeth(before) + 100
    for gentle in (half, clip):
        assert teeth(gentle) < teeth(before) + 10 and worst(gentle, before) > 20


def test_a_weight_and_a_strength_are_one_amount(faces, portrait):
    weighted = faces.translate(portrait, domain="smile:0.5")
    assert worst(weighted, faces.translate(portrait, domain="smile", strength=0.5)) == 0
    assert worst(weighted, portrait) > 20


def test_a_covered_mouth_is_left_alone(faces, portrait):
    covered = cv2.ellipse(portrait.copy(), (268, 280), (55, 32), 10, 0, 360, (40, 45, 60), -1)
    assert (
        worst(faces.translate(covered, domain="smile", faces=[[155, 105, 220, 220]]), covered) <= 1
    )


@pytest.mark.parametrize("domain", ["blond-hair", "gray-hair"])
def test_dye_keeps_the_strands_the_face_and_the_backdrop(faces, london, domain):
    picture = london("001")
    result = faces.translate(picture, domain=domain)
    before, after = (cv2.cvtColor(p, cv2.COLOR_RGB2GRAY).astype("f") for p in (picture, result))
    dyed = after > before + 30
    strands = [(grey - cv2.GaussianBlur(grey, (0, 0), 2))[dyed] for grey in (before, after)]
    assert dyed.mean() > 0.05 and np.corrcoef(strands)[0, 1] > 0.7
    face, backdrop = np.s_[560:950, 540:810], np.s_[:, :200]
    assert (
        worst(result[face], picture[face]) <= 1 and worst(result[backdrop], picture[backdrop]) <= 1
    )


def test_a_hat_is_not_dyed(faces, portrait):
    assert worst(faces.translate(portrait, domain="blond-hair")[:140], portrait[:140]) <= 2


def test_the_style_makes_dyed_hair_golden_or_ashen(faces, london):
    picture = cv2.resize(london("001"), (450, 450), interpolation=cv2.INTER_AREA)
    drawn = [
        faces.translate(picture, domain="blond-hair", style=np.eye(8)[1] * k) for k in (1.5, -1.5)
    ]
    copies = [faces.translate(picture, domain="blond-hair", style=example) for example in drawn]
    hair = np.abs(drawn[0].astype(int) - picture).mean(axis=2) > 30
    golden, ashen, like_golden, like_ashen = (p[hair].mean(0) @ (1, 0, -1) for p in drawn + copies)
    assert golden > ashen + 15 and like_golden > like_ashen + 5


def test_the_generator_stays_on_the_face(faces, generator_alone, portrait):
    edits = (
        engine.translate(portrait, domain="female,young") for engine in (faces, generator_alone)
    )
    before, bounded, free = aligned(faces, portrait, *edits)
    beside = np.s_[120:220, np.r_[20:55, 201:236]]  # where earrings would hang
    assert worst(bounded[beside], before[beside]) <= 2 < worst(free[beside], before[beside])
    assert worst(bounded, before) > 20


def test_a_bundle_of_format_1_smiles_through_its_generator(generator_alone, portrait):
    assert generator_alone.manifest.retouch is None
    (reading,) = smile_readings(
        generator_alone, generator_alone.translate(portrait, domain="smile")
    )
    assert reading > 0.95


@pytest.mark.parametrize("settings", [{"backend": "onnxruntime"}, {"pixels": "torch"}])
def test_other_backends_and_devices_retouch_alike(faces, portrait, settings):
    picture = scene(portrait, (0, 0, 1.2), size=(600, 600))
    with Translator(face_detector="cascade", **settings) as other:
        results = [e.translate(picture, domain="smile,gray-hair,young") for e in (faces, other)]
    assert psnr(*results) > psnr(results[0], picture) + 12
