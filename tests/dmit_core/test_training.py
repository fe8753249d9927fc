from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dmit_core import train
from dmit_core.checkpoint import READER_FILE, TRANSLATOR_FILE, load_checkpoint
from dmit_core.training import loop, translator
from dmit_core.training.celeba import read_celeba
from dmit_core.training.recipe import RECIPES, LossWeights, load_recipe
from dmit_core.training.translator import TranslatorStage
from engine import Translator
from export import onnx
from tests.helpers import noise

CPU = torch.device("cpu")
RECIPE = """
size = 64
licence = "test"
[reader]
steps = 2
batch = 8
learning_rate = 1e-3
width = 4
[translator]
steps = 4
batch = 4
learning_rate = 1e-3
[translator.network]
preset = "compact"
domain_dim = 12
widths = [8, 8, 8]
generator_blocks = 1
spectral_norm = true
dropout = 0.5
"""


@pytest.fixture
def recipe_file(tmp_path):
    (tmp_path / "tiny.toml").write_text(RECIPE)
    return tmp_path / "tiny.toml"


def random_resnet18():
    weights = {}

    def add(conv, norm, outputs, inputs, side):
        fan_in = inputs * side**2
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, side, side) / fan_in**0.5
        for name, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{name}"] = torch.full((outputs,), float(value))

    add("conv1", "bn1", 64, 3, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256)], 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
            inputs = width
    return weights


def test_a_stopped_run_resumes_to_the_same_weights(celeba, recipe_file, tmp_path, monkeypatch):
    recipe = load_recipe(str(recipe_file))
    train.run(recipe, celeba, tmp_path / "whole", CPU)
    step = TranslatorStage.step

    def stop_at_two(self, index, rng):
        if index == 2:
            raise KeyboardInterrupt
        return step(self, index, rng)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SAVE_SECONDS", 0)
        patch.setattr(TranslatorStage, "step", stop_at_two)
        train.run(recipe, celeba, tmp_path / "broken", CPU)
    assert load_checkpoint(tmp_path / "broken" / TRANSLATOR_FILE)[1]["step"] == 2
    train.run(recipe, celeba, tmp_path / "broken", CPU)
    for name in (READER_FILE, TRANSLATOR_FILE):
        whole, resumed = (load_checkpoint(tmp_path / run / name)[0] for run in ("whole", "broken"))
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_train_export_and_run(celeba, recipe_file, tmp_path):
    assert train.main([str(recipe_file), "--data", str(celeba), "-o", str(tmp_path / "run")]) == 0
    assert onnx.main([str(tmp_path / "run"), "-o", str(tmp_path / "bundle")]) == 0
    with Translator(tmp_path / "bundle") as engine:
        image = noise(64, 64, 3)
        smiling, blond = (
            engine.translate(image, domain=name, region="frame") for name in ("smile", "blond-hair")
        )
    assert (smiling != blond).any()


@pytest.mark.parametrize(
    ("term", "trained"),
    [
        ("reconstruction", {"content_encoder", "style_encoder", "generator"}),
        ("kl", {"style_encoder"}),
        ("content_adversarial", {"content_encoder"}),
        ("adversarial", {"content_encoder", "generator"}),
        ("style_recovery", {"generator"}),
        ("content_recovery", {"content_encoder"}),
    ],
)
@pytest.mark.parametrize("edits", [False, True])
def test_each_term_trains_its_own_networks(celeba, recipe_file, term, trained, edits):
    recipe = load_recipe(str(recipe_file)).translator
    recipe = replace(recipe, network=replace(recipe.network, edits=edits), losses=LossWeights())
    stage = TranslatorStage(read_celeba(celeba, "train"), recipe, 64, CPU)
    terms, critic_loss = stage.losses(stage.sampler.draw(np.random.default_rng(0)))
    stage.backward({name: loss * (name == term) for name, loss in terms.items()}, 0 * critic_loss)
    weights = stage.objective.model.named_parameters()
    assert {name.split(".")[0] for name, weight in weights if weight.grad.any()} == trained


def test_the_faces_recipe_lowers_its_losses(celeba, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(translator, "download_resnet18", random_resnet18)
    recipe = load_recipe("faces").translator
    # While the two sides fight, neither one's loss has to fall.
    recipe = replace(recipe, losses=replace(recipe.losses, adversarial=0, attribute=0))
    stage = TranslatorStage(read_celeba(celeba, "train"), recipe, 64, CPU)
    losses = [stage.step(index, np.random.default_rng(0)) for index in range(30)]
    for name in ("reconstruction", "colour", "critic"):
        assert losses[-1][name] < 0.9 * losses[0][name], name


def test_a_loss_that_is_not_finite_stops_the_run(celeba, recipe_file, tmp_path, capsys):
    recipe_file.write_text(RECIPE + "[translator.losses]\nkl = inf")
    assert train.main([str(recipe_file), "--data", str(celeba), "-o", str(tmp_path)]) == 1
    assert "the kl loss is inf at step 0" in capsys.readouterr().err
    assert not (tmp_path / TRANSLATOR_FILE).exists()


@given(data=st.data(), value=st.sampled_from(['"text"', "[1]", "{ a = 1 }", "true", ""]))
def test_a_recipe_with_a_wrong_value_is_refused(tmp_path_factory, data, value):
    lines = (RECIPES / "faces.toml").read_text().splitlines()
    numeric = [i for i, line in enumerate(lines) if " = " in line and line[-1].isdigit()]
    chosen = data.draw(st.sampled_from(numeric))
    lines[chosen] = f"{lines[chosen].split()[0]} = {value}"
    path = tmp_path_factory.mktemp("recipe") / "wrong.toml"
    path.write_text("\n".join(lines))
    with pytest.raises(ValueError, match="is not a valid recipe"):
        load_recipe(str(path))


def test_a_misspelt_setting_is_named(recipe_file):
    recipe_file.write_text(RECIPE.replace("dropout", "drop_out"))
    with pytest.raises(ValueError, match="drop_out"):
        load_recipe(str(recipe_file))
