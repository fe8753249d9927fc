import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmit_core.checkpoint import TRANSLATOR_FILE, load_checkpoint
from dmit_core.training.recipe import RECIPES, load_recipe
from dmit_core.training.run import Run
from tests.dmit_core.helpers import CPU, NARROW

TRANSLATORS = sorted(p.stem for p in RECIPES.glob("*.toml") if load_recipe(p.stem).translator)


@pytest.mark.parametrize("name", TRANSLATORS)
def test_every_bundled_translator_takes_steps(name, celeba, folders, pairs, captioned, tmp_path):
    changes = NARROW | {"size": 64, "translator.steps": 2, "translator.critic_head_start": 0}
    if (layout := load_recipe(name).data.layout) == "captions":
        changes["data.captions"] = str(captioned / "captions.csv")
    data = {"folders": folders, "pairs": pairs, "captions": captioned}.get(layout, celeba)
    recipe, origin = load_recipe(name, changes), None
    if recipe.translator.losses.anchor:  # it fine-tunes
        start = load_recipe(name, changes | {"translator.losses.anchor": 0})
        assert Run(start, origin := tmp_path / "origin", CPU).train(data, "translator")
    assert Run(recipe, tmp_path, CPU, origin).train(data, "translator")
    tensors, about = load_checkpoint(tmp_path / TRANSLATOR_FILE)
    assert about["step"] == 2
    assert np.any(tensors["optimiser0.0.exp_avg"].numpy())


@given(data=st.data(), value=st.sampled_from(['"text"', "[1]", "{ a = 1 }", "true", ""]))
def test_a_recipe_with_a_wrong_value_is_refused(tmp_path_factory, data, value):
    name = data.draw(st.sampled_from(["faces", "folders", "sketches"]))
    lines = (RECIPES / f"{name}.toml").read_text().splitlines()
    numeric = [i for i, line in enumerate(lines) if " = " in line and line[-1].isdigit()]
    chosen = data.draw(st.sampled_from(numeric))
    lines[chosen] = f"{lines[chosen].split()[0]} = {value}"
    path = tmp_path_factory.mktemp("recipe") / "wrong.toml"
    path.write_text("\n".join(lines))
    with pytest.raises(ValueError, match="is not a valid recipe"):
        load_recipe(str(path))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("translator.network.drop_out", 0.5, "drop_out"),
        ("translator.network.preset", "huge", "preset must be paper or compact"),
        ("translator.within_share", 2, "within_share must be from 0 to 1"),
        ("translator.losses.kl", -1, "kl cannot be below 0"),
        ("data.zoom", [1, 0.5], "the smaller first"),
        ("size", 100, "a multiple of 16"),
    ],
)
def test_a_wrong_setting_is_named(key, value, cause):
    with pytest.raises(ValueError, match=cause):
        load_recipe("folders", {key: value})


def test_a_size_too_small_for_the_content_discriminator_is_refused():
    with pytest.raises(ValueError, match="128 or more"):
        load_recipe("seasons-paper", {"size": 64})


def test_a_recipe_builds_on_a_bundled_one(tmp_path):
    text = 'base = "birds"\r\n[data]\r\ncaptions = "mine.csv"\r\n[translator.losses]\r\nkl = 1\r\n'
    (tmp_path / "mine.toml").write_text(text, "utf-8-sig")
    mine, birds = load_recipe(str(tmp_path / "mine.toml")), load_recipe("birds")
    assert (mine.translator.losses.kl, mine.data.captions) == (1, str(tmp_path / "mine.csv"))
    assert mine.translator.losses.attribute == birds.translator.losses.attribute > 0
