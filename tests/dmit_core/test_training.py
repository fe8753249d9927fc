import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dmit_core import checkpoint, train
from dmit_core.checkpoint import READER_FILE, TRANSLATOR_FILE, load_checkpoint, under
from dmit_core.data.layouts import open_data
from dmit_core.evaluation.trial import cut_pictures
from dmit_core.networks import Generator
from dmit_core.training import report
from dmit_core.training.crops import to_pictures, to_tensor
from dmit_core.training.recipe import load_recipe
from dmit_core.training.translator import TranslatorStage
from engine import Translator
from export import onnx
from export.runs import read_run
from tests.dmit_core.helpers import CPU, NARROW, blueness, tinted, write_tinted
from tests.helpers import noise

ROOT = Path(__file__).parents[2]
TINY = """
size = 32
[data]
layout = "folders"
domains = ["red", "blue"]
[translator]
steps = 4
batch = 4
learning_rate = 2e-3
critic_learning_rate = 2e-3
average_steps = 5
[translator.network]
preset = "compact"
widths = [8, 8]
style_widths = [4, 4]
generator_blocks = 1
critic_width = 8
critic_blocks = 1
content_critic_width = 8
content_critic_blocks = 1
"""
NOISY = "translator.network.spectral_norm=true", "translator.network.dropout=0.5"
FACES = "data.layout=celeba", "reader={steps=2, batch=8, learning_rate=1e-3, width=4}"


@pytest.fixture
def arguments(tmp_path, folders):
    (tmp_path / "tiny.toml").write_text(TINY)

    def build(output, *options, data=folders):
        """An option with = in it is a setting."""
        words = [f"--set={o}" if "=" in str(o) else str(o) for o in options]
        places = ["--data", str(data), "-o", str(tmp_path / output)]
        return [str(tmp_path / "tiny.toml"), *places, "--precision", "fp32", *words]

    return build


def saved(folder, name=TRANSLATOR_FILE):
    return load_checkpoint(folder / name)[0]


def start(*command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, *command], env=environment, stderr=subprocess.PIPE)


@pytest.mark.parametrize("conditioned", [True, False])
def test_training_moves_pictures_to_their_domain(arguments, tmp_path, monkeypatch, conditioned):
    if not conditioned:  # the same check has to fail when G cannot see the domain
        decode = Generator.decode
        cut = torch.tensor([0.0] * 4 + [1.0] * 8)
        monkeypatch.setattr(Generator, "decode", lambda g, c, code: decode(g, c, code * cut))
    losses = "attribute=5, mask_range=0.5, reconstruction=2, content_adversarial=0"
    settings = (
        f"translator={{steps=130, own_style_share=0.5, critic='features', losses={{{losses}}}}}"
    )
    assert train.main(arguments("run", settings)) == 0
    model, reached = read_run(tmp_path / "run").network, []
    for tint in ("red", "blue"):
        image = to_tensor([np.asarray(tinted(tint, seed, (32, 32))) for seed in range(900, 904)])
        red, blue = (
            to_pictures(model.translate(image, d, model.style_encoder(image)[0], 0 * d))
            for d in torch.eye(2)[:, None].expand(2, 4, 2)
        )
        # Each picture has to end on both sides of grey, whichever side it began on.
        reached += [blueness(r) < -15 and blueness(b) > 15 for r, b in zip(red, blue, strict=True)]
    assert reached == [conditioned] * 8


def test_a_killed_run_resumes_to_the_same_weights(arguments, tmp_path):
    options = *NOISY, "translator.steps=40", "--no-tensorboard"
    path = tmp_path / "broken" / TRANSLATOR_FILE
    with start("-m", "dmit_core.train", *arguments("broken", *options, "--save-seconds", 0)) as run:
        while not path.exists() and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert 0 < load_checkpoint(path)[1]["step"] < 40
    assert train.main(arguments("broken", *options, "--workers", 1)) == 0
    assert train.main(arguments("whole", *options)) == 0
    torch.testing.assert_close(
        saved(tmp_path / "broken"), saved(tmp_path / "whole"), rtol=0, atol=0
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_run_in_timed_pieces_equals_a_whole_one(arguments, celeba, tmp_path, capsys, precision):
    options = *NOISY, *FACES, "--precision", precision, "--no-tensorboard"
    assert train.main(arguments("whole", *options, data=celeba)) == 0
    for _ in range(5):  # each takes one step, and a stage's last step leads into the next stage
        assert train.main(arguments("pieces", *options, "--minutes", 0, data=celeba)) == 0
    assert capsys.readouterr().err.count("time is up") == 4
    for name in (READER_FILE, TRANSLATOR_FILE):
        whole, pieces = (saved(tmp_path / run, name) for run in ("whole", "pieces"))
        torch.testing.assert_close(pieces, whole, rtol=0, atol=0)


def test_two_processes_end_with_the_same_weights(arguments, tmp_path):
    (tmp_path / "each.py").write_text(
        "import os, sys\n"
        "from safetensors.torch import save_file\n"
        "from dmit_core import train\n"
        "from dmit_core.training import loop\n"
        "def keep(stage, path, *_):\n"
        "    weights = {name: t.contiguous() for name, t in stage.state_dict().items()}\n"
        "    save_file(weights, path.with_name(os.environ['RANK']))\n"
        "    save(stage, path, *_)\n"
        "save, loop._save = loop._save, keep\n"
        "sys.exit(train.main())\n"
    )
    options = *NOISY, "--no-tensorboard", "--device", "cpu"
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    with start(
        *launch, "--nproc-per-node=2", tmp_path / "each.py", *arguments("two", *options)
    ) as run:
        assert b"finished" in run.stderr.read()
    first, second = (load_file(tmp_path / "two" / rank) for rank in "01")
    assert train.main(arguments("one", *options)) == 0
    two, one = saved(tmp_path / "two"), saved(tmp_path / "one")
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    torch.testing.assert_close({name: two[name] for name in first}, first, rtol=0, atol=0)
    assert not torch.equal(one["result.generator.head.weight"], two["result.generator.head.weight"])


def test_a_face_model_trains_exports_and_runs(arguments, celeba, tmp_path):
    assert train.main(arguments("run", *FACES, "size=64", data=celeba)) == 0
    assert onnx.main([str(tmp_path / "run"), "-o", str(tmp_path / "bundle")]) == 0
    with Translator(tmp_path / "bundle") as engine:
        image = noise(64, 64, 3)
        smiling, blond = (
            engine.translate(image, domain=name, region="frame") for name in ("smile", "blond-hair")
        )
    assert (smiling != blond).any()


def test_the_engine_draws_what_a_folders_run_draws(arguments, tmp_path):
    additive = "translator.network.paint=adds", "translator.warp=false"
    assert train.main(arguments("run", *additive, "--domains", "warm,cool")) == 0
    assert onnx.main([str(tmp_path / "run"), "-o", str(tmp_path / "bundle")]) == 0
    picture, style = np.asarray(tinted("red", 900, (32, 32))), torch.ones(1, 8)
    model, cool = read_run(tmp_path / "run").network, torch.tensor([[0.0, 1.0]])
    (expected,) = to_pictures(model.translate(to_tensor([picture]), cool, style, 0 * cool))
    with Translator(tmp_path / "bundle", precision="fp32") as engine:
        result = engine.translate(picture, domain="cool", style=style[0].numpy())
    np.testing.assert_allclose(result, expected, atol=1)
    assert np.abs(result - picture.astype(int)).max() > 5

    # The bundle can be fine-tuned, as the run can.
    options = *additive, "translator.steps=0", "--from", tmp_path / "bundle"
    assert train.main(arguments("tuned", *options)) == 0
    torch.testing.assert_close(under("result.", saved(tmp_path / "tuned")), model.state_dict())


def test_fine_tuning_starts_from_the_other_runs_weights(arguments, tmp_path, capsys):
    assert train.main(arguments("first")) == 0
    for seed, name in enumerate(["dawn", "noon", "dusk"]):
        write_tinted(tmp_path / "three" / name, "red", 2, seed)
    options = "--from", tmp_path / "first", "data.domains=[]", "translator.critic_head_start=4"
    assert train.main(arguments("second", *options, data=tmp_path / "three")) == 0
    first, second = (under("result.", saved(tmp_path / run)) for run in ("first", "second"))
    changed = [name for name in first if not torch.equal(first[name], second[name])]
    assert changed == ["generator.biases.weight"]
    assert "another number of domains" in capsys.readouterr().err
    wider = "--from", tmp_path / "first", "translator.network.widths=[8, 16]"
    assert train.main(arguments("third", *wider)) == 1
    assert "holds another network" in capsys.readouterr().err


def test_a_run_leaves_samples_and_curves(arguments, tmp_path):
    assert train.main(arguments("run", "translator.steps=20")) == 0
    with Image.open(tmp_path / "run" / "samples" / "0000020.jpg") as grid:
        assert grid.size == (8 * 32, 8 * 32)
    curves = EventAccumulator(str(tmp_path / "run" / "tensorboard" / "translator")).Reload()
    assert [event.step for event in curves.Scalars("reconstruction")] == [10, 20]


def test_a_loss_that_is_not_finite_stops_the_run(arguments, tmp_path, capsys):
    assert train.main(arguments("run", "translator.losses.kl=inf")) == 1
    assert "the kl loss is inf at step 0" in capsys.readouterr().err
    assert not (tmp_path / "run" / TRANSLATOR_FILE).exists()


def test_a_failure_keeps_the_last_good_checkpoint(arguments, tmp_path, capsys, monkeypatch):
    assert train.main(arguments("run")) == 0
    path = tmp_path / "run" / TRANSLATOR_FILE
    good = path.read_bytes()
    assert train.main(arguments("run", "translator.steps=5", "translator.learning_rate=inf")) == 1
    assert "a weight is not finite after step 4" in capsys.readouterr().err
    assert train.main(arguments("run", "translator.steps=5", "--domains", "blue,red")) == 1
    assert "trained on other domains" in capsys.readouterr().err

    def fill_the_disk(tensors, partial, metadata):
        partial.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "save_file", fill_the_disk)
    assert train.main(arguments("run", "translator.steps=5")) == 1
    assert path.read_bytes() == good


def test_training_needs_no_tensorboard_when_told_so(arguments, monkeypatch, capsys):
    monkeypatch.setattr(train, "find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert train.main(arguments("run")) == 1
    assert "--no-tensorboard" in capsys.readouterr().err
    assert train.main(arguments("run", "--no-tensorboard")) == 0


def test_a_run_says_how_long_is_left_before_its_first_save(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(report.time, "monotonic", lambda: now)
    now = 0
    with report.Report(tmp_path / "translator", range(1001), 2, tensorboard=False) as progress:
        for step in range(1, 9):
            now = 600 + 5 * step  # the first step compiles for ten minutes
            progress.step(step, {"kl": 1.0})
    assert caplog.messages == ["translator step 5 of 1001, about 1 h 23 min left"]


def test_the_samples_show_held_out_pictures(folders):
    recipe = load_recipe("folders", NARROW | {"size": 32})
    data = open_data(folders, recipe.data, 32)
    held_out = cut_pictures(data.held_out(), 1, 32, None)
    stage = TranslatorStage(data.partition("train").checked(), recipe, CPU, held_out=held_out)
    sources = np.split(stage.preview()[:, :32], 8)
    assert all(any(np.array_equal(s, own) for own in held_out.squares) for s in sources)
    assert len({source.tobytes() for source in sources}) > 1


def test_the_anchor_measures_from_the_model_that_is_fine_tuned(arguments, tmp_path, capsys):
    anchored = "translator.losses.anchor=1", "translator.steps=1"
    assert train.main(arguments("second", *anchored)) == 1
    assert "give --from" in capsys.readouterr().err
    assert train.main(arguments("first")) == 0
    assert train.main(arguments("second", "--from", tmp_path / "first", *anchored)) == 0
    first, second = (
        load_checkpoint(tmp_path / r / TRANSLATOR_FILE)[0] for r in ("first", "second")
    )
    origin = under("objective.origin.", second)
    assert origin and all(torch.equal(v, first[f"result.{k}"]) for k, v in origin.items())
    assert float(re.findall(r"anchor ([\d.]+)", capsys.readouterr().err)[-1]) < 0.01
