"""Trains the retouching networks on drawn faces in CelebAMask-HQ's layout."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dmit_core import pack, train
from dmit_core.checkpoint import MOUTH_FILE, load_checkpoint
from dmit_core.data.celebamask import LABELS, MAPPING, part_map, read_celebamask
from dmit_core.data.packed import read_pack
from dmit_core.faces import PARTS, View
from dmit_core.retouch.mouth import FITTING, PLACES, UNIT, curve, fit_mouth
from dmit_core.retouch.parting import part_lips
from dmit_core.training.crops import Pose
from dmit_core.training.recipe import Schedule
from dmit_core.training.retouch import mouth_stage, parser_stage
from dmit_core.training.retouch.congeal import align
from dmit_core.training.retouch.outlines import trace
from dmit_core.training.retouch.views import Portrait
from export.bundle import read_checkpoint
from export.errors import ExportError
from export.runs import add_retouching
from tests.dmit_core.helpers import CPU, random_resnet18

SMALL = [
    f"--set={stage}.{key}=2" for stage in ("parser", "lips", "mouth") for key in ("steps", "batch")
]


def test_the_published_layout_is_read_with_celebas_split(masked):
    examples = read_celebamask(masked).examples
    assert [e.partition for e in examples] == ["train"] * 8 + ["validation", "test"]
    assert {"smile", "black-hair", "beard"} <= set(examples[1].domains)
    merged = part_map(examples[1])
    found = [PARTS[merged[y, 256]] for y in (5, 120, 200, 300, 365, 384, 405, 500)]
    assert found == ["hair", "hair", "skin", "nose", "upper-lip", "mouth", "lower-lip", "other"]


@given(line=st.text("0123456789 .jpg-x²", max_size=14))
def test_any_line_of_the_mapping_is_read_or_named(masked, tmp_path_factory, line):
    root = tmp_path_factory.mktemp("mapping")
    shutil.copy(masked / LABELS, root)
    (root / MAPPING).write_text(f"idx orig_idx orig_file\n{line}", "utf-8")
    try:
        names = [example.name for example in read_celebamask(root).examples]
    except ValueError as error:
        assert f"{MAPPING}, line 2" in str(error)
    else:
        assert names == [f"{int(cell)}.jpg" for cell in line.split()[:1]]


def test_a_picture_and_its_parts_are_cut_alike(masked):
    view, pose = View(0.2, 0.45, 256, 160, 128), Pose(0.03, -0.02, 0.1, 0.2)
    picture, parts = Portrait.of(read_celebamask(masked), 1).cut(view, pose)
    teeth, labelled = picture[..., 0] > 200, parts == PARTS.index("mouth")
    assert (teeth & labelled).sum() > 0.8 * (teeth | labelled).sum()


def test_the_lips_are_traced_from_their_masks(masked):
    outline = trace(part_map(read_celebamask(masked).examples[1]))
    np.testing.assert_allclose(outline.edges[:, 256], [360, 374, 395, 415], atol=1)
    np.testing.assert_allclose(outline.points, [[190, 384], [323, 384], [256, 341]], atol=2.5)
    points, rows = torch.from_numpy(outline.points)[None], torch.from_numpy(outline.edges)[None]
    mouth = fit_mouth(points[:, :2], rows, torch.arange(512) + 0.5, PLACES, FITTING)
    gap = curve(mouth.edges[:, 2] - mouth.edges[:, 1], torch.zeros(1, 1, 1, 1))
    assert abs(UNIT * gap.item() - 21) < 1.5


@pytest.mark.parametrize(
    ("gap", "amounts", "own", "new_gap", "painted"),
    [
        (0, (1, 0), 0, 0.35, 1),
        (0, (0.5, 0), 0, 0, 0),
        (0.25, (1, 0), 1, 0.25, 0),
        (0.25, (0, 1), 1, 0, 0),
    ],
)
def test_lips_part_only_to_show_painted_teeth(gap, amounts, own, new_gap, painted):
    corners, rows = torch.tensor([[[10.0, 20], [50, 20]]]), torch.full((1, 4, 60), 20.0)
    mouth = fit_mouth(corners, rows, torch.arange(60) + 0.5, PLACES, FITTING)
    mouth.edges[:, 2, 0] = gap
    amounts, smile = torch.tensor([amounts]).float(), torch.tensor([0.35, 0, 0, 0, 0])
    parted = part_lips(mouth, smile, amounts, torch.full((1, 1), own), amounts[:, :1])
    assert (parted.new_lower - parted.new_upper)[0, 0].item() == pytest.approx(new_gap, abs=1e-5)
    assert parted.painted.item() == painted


def test_congealing_sharpens_the_mean():
    x, shifts = torch.arange(64.0), torch.linspace(-3, 3, 12)[:, None, None, None]
    views = (1 - 0.4 * (-((x - 32 - shifts) ** 2) / 2).exp()).expand(-1, 4, 16, -1).clone()
    views[:, 3] = 1
    assert (
        align(views, 9, (0.03, 0.03), 1.0)[:, 0].mean(0).min()
        < 0.7
        < views[:, 0].mean(0).min() - 0.1
    )


def test_a_pack_trains_every_stage_and_the_run_joins_a_face_model(masked, tmp_path, monkeypatch):
    for module in (parser_stage, mouth_stage):
        monkeypatch.setattr(module, "download_resnet18", pytest.fail)
    file, run = tmp_path / "faces.pack", tmp_path / "run"
    assert pack.main(["faces-retouch", "--data", str(masked), "-o", str(file)]) == 0
    packed, original = read_pack(file, "celebamask-hq"), read_celebamask(masked)
    np.testing.assert_array_equal(part_map(packed.examples[3]), part_map(original.examples[3]))

    command = ["faces-retouch", "--data", str(file), "-o", str(run), "--no-tensorboard", *SMALL]
    assert train.main([*command, "--only", "mouth"]) == 1
    assert train.main([*command, "--only", "lips"]) == 0
    faces = read_checkpoint("faces")
    with pytest.raises(ExportError, match="has no parser"):
        add_retouching(faces, run)
    assert train.main(command) == 0
    assert load_checkpoint(run / MOUTH_FILE)[1]["step"] == 2

    retouch = add_retouching(faces, run).retouch
    rest, smile = retouch.expression.mean.proportions[:, 0].tolist()
    assert smile / rest == pytest.approx(66 / 52, abs=0.03)
    black, blond, brown, gray = (retouch.dye.lighting[:, 4, 0]).tolist()
    assert black < brown < gray < blond
    with pytest.raises(ExportError, match="needs a face model"):
        add_retouching(read_checkpoint("seasons"), run)


def test_the_parser_starts_from_resnets_first_blocks(masked, monkeypatch):
    weights = random_resnet18()
    monkeypatch.setattr(parser_stage, "download_resnet18", lambda: weights)
    schedule = Schedule(steps=1, batch=2, learning_rate=1e-3)
    stage = parser_stage.ParserStage(read_celebamask(masked), schedule, CPU)
    assert torch.equal(stage.result.layer1[1].conv2.weight, weights["layer1.0.conv2.weight"])
    batch = stage.draw(np.random.default_rng(0))
    losses = [stage.step(index, batch)["parts"] for index in range(12)]
    assert losses[-1] < 0.8 * losses[0]
