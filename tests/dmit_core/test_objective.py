"""Each term against its formula, worked out here one network call at a time."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dmit_core.data.layouts import open_data
from dmit_core.training.critics import shifted
from dmit_core.training.crops import to_tensor
from dmit_core.training.faces.critic import PARTS
from dmit_core.training.likeness import shielded
from dmit_core.training.objective import NOISES
from dmit_core.training.recipe import load_recipe
from dmit_core.training.translator import TranslatorStage
from tests.dmit_core.helpers import CPU, NARROW, tinted

EC, ES, G = "model.content_encoder", "model.style_encoder", "model.generator"
EDITING = {
    "translator.network.paint": "covers",
    "translator.groups.domain.stay": 3,
    "translator.translations": 1,
    "translator.batch": 4,
    "translator.warp": True,
    "translator.within_share": 0.0,
} | {
    f"translator.losses.{name}": 1
    for name in ("detail", "paired", "colour", "mask_range", "flow_size", "flow_roughness")
}


def build(name, data, changes=None):
    torch.manual_seed(0)
    small = {"size": 64, "translator.network.dropout": 0}
    recipe = load_recipe(name, NARROW | small | (changes or {}))
    stage = TranslatorStage(open_data(data, recipe.data, 64).partition("train"), recipe, CPU)
    batch = stage.draw(np.random.default_rng(0))
    return stage, batch, torch.randn(NOISES, len(batch.source) * stage.recipe.translations, 8)


def assert_terms(terms, expected):
    for name, value in expected.items():
        assert value.abs() > 1e-6, name
        torch.testing.assert_close(terms[name], value, rtol=1e-4, atol=1e-6, msg=name)


@torch.no_grad()
def test_the_papers_terms_have_their_values(folders):
    stage, batch, noise = build("seasons-paper", folders)
    model, dc = stage.objective.model, stage.objective.content_critic
    x, d, target = batch.source, batch.present, batch.target
    assert d.sum(0).tolist() == [1, 1] and torch.equal(target, 1 - d)

    def encode(image):
        mean, log_variance = model.style_encoder(image)
        return torch.distributions.Normal(mean, (log_variance / 2).exp())

    content, posterior, example = model.content_encoder(x), encode(x), encode(batch.real)
    own = posterior.loc + posterior.scale * noise[0, :2]
    borrowed = example.loc + example.scale * noise[3, 2:]
    first, second = noise[1, :2], noise[2, :2]
    sampled, other, guided = (
        model.generator(content, target, s) for s in (first, second, borrowed)
    )
    recovered = model.content_encoder(sampled)
    critic = adversarial = 0
    for dx, fake in zip(stage.objective.critic.discriminators, (sampled, guided), strict=True):
        for real, wrong, drawn in zip(dx(x, d), dx(x, target), dx(fake, target), strict=True):
            critic += F.relu(1 - real).mean()
            critic += (F.relu(1 + wrong).mean() + F.relu(1 + drawn).mean()) / 2
            adversarial -= drawn.mean()
    right, wrong = dc(content, d), dc(content, target)
    prior = torch.distributions.Normal(0, 1)
    expected = {
        "reconstruction": F.l1_loss(model.generator(content, d, own), x),
        "kl": torch.distributions.kl_divergence(posterior, prior).sum(1).mean(),
        "content_critic": ((right - 1) ** 2).mean() + (wrong**2).mean(),
        "content_adversarial": ((right - 0.5) ** 2 + (wrong - 0.5) ** 2).mean() / 2,
        "critic": critic,
        "adversarial": adversarial,
        "style_recovery": F.l1_loss(model.style_encoder(sampled)[0], first),
        "content_recovery": F.l1_loss(recovered, content),
        "cycle": F.l1_loss(model.generator(recovered, d, own), x),
        "diversity": F.l1_loss(first, second) / (F.l1_loss(sampled, other) + 1e-5),
    }
    assert_terms(stage.objective(batch, noise), expected)


def test_the_papers_terms_have_their_weights(folders, monkeypatch):
    stage, batch, noise = build("seasons-paper", folders)
    ones = dict.fromkeys(stage.objective(batch, noise), 1.0)
    monkeypatch.setattr(stage.objective, "forward", lambda *_: ones)
    weights = {name: weight for name, weight in stage.losses(batch).items() if weight != 1}
    assert weights == {"reconstruction": 10, "kl": 0.01, "cycle": 10, "diversity": 0.05}


@torch.no_grad()
def test_an_editing_generators_terms_have_their_values(pairs):
    stage, batch, noise = build("sketches", pairs, EDITING | {"translator.sampled_share": 0.5})
    model, x = stage.objective.model, batch.source
    model.generator.flow.weight.normal_(0, 0.05)
    model.generator.head.weight.mul_(8)
    (mean, log_variance), example = model.style_encoder(x[:1]), model.style_encoder(batch.real[2:])
    own = mean + noise[0, :1] * (log_variance / 2).exp()
    borrowed = example[0] + noise[3, 2:] * (example[1] / 2).exp()
    image, domain = torch.cat([x[:1], x]), torch.cat([batch.present[:1], batch.target])
    style = torch.cat([own, noise[1, :2], borrowed])
    edit = model.generator(model.content_encoder(image), domain, style, image, 0 * domain)
    fake = edit.apply(image)[1:]
    features = (stage.objective.critic.features(images[2:])[1:] for images in (fake, batch.real))
    miss = F.avg_pool2d(torch.cat([edit.apply(image)[:1] - x[:1], (fake - batch.real)[2:]]), 4)
    white = F.avg_pool2d(batch.real[:2].amin(1, True), 5, 1, 2, count_include_pad=False)
    expected = {
        "stay": 3 * F.l1_loss(fake, x),
        "paired": F.l1_loss(fake[2:], batch.real[2:]),
        "tint": (miss - miss.mean(1, keepdim=True)).abs().mean(),
        "background": ((white > 0.98) * (1 - fake[:2])).mean(),
        "paired_features": sum(map(F.l1_loss, *features)),
        "detail": sum(F.l1_loss(fake.diff(dim=axis), x.diff(dim=axis)) for axis in (2, 3)),
        "colour": F.l1_loss(edit.colour[1:], x) + 2 * F.l1_loss(edit.colour[:1], x[:1]),
        "mask_range": ((edit.mask_logit - edit.mask_logit.clamp(-3, 3)) ** 2).mean(),
        "flow_size": edit.flow.abs().mean(),
        "flow_roughness": sum((edit.flow.diff(dim=axis) ** 2).mean() for axis in (2, 3)),
    }
    assert_terms(stage.objective(batch, noise), expected)


def trained_by_each_term(stage, batch):
    weights = {n: w for n, w in stage.objective.named_parameters() if w.requires_grad}
    trained = {}
    for term, loss in stage.losses(batch).items():
        gradients = torch.autograd.grad(loss, weights.values(), None, True, allow_unused=True)
        reached = [n for n, g in zip(weights, gradients, strict=True) if g is not None and g.any()]
        trained[term] = {".".join(n.split(".")[: 2 if "model." in n else 1]) for n in reached}
    return trained


@pytest.mark.parametrize("edits", [False, True])
def test_each_term_trains_its_own_networks(folders, edits):
    stage, batch, _ = build("seasons-paper", folders, {"translator.network.edits": edits})
    assert trained_by_each_term(stage, batch) == {
        "reconstruction": {EC, ES, G},
        "kl": {ES},
        "content_adversarial": {EC},
        "content_critic": {"content_critic"},
        "adversarial": {EC, ES, G},
        "critic": {"critic"},
        "style_recovery": {G},
        "content_recovery": {EC},
        "cycle": {EC, ES, G},
        "diversity": {G},
        "stay": set(),
    }


def test_a_feature_critic_and_the_generator_train_only_themselves(celeba, pairs):
    faces = trained_by_each_term(*build("faces", celeba)[:2])
    assert faces["critic"] == {"critic"}
    assert faces["adversarial"] == faces["attribute"] == faces["stay"] == {EC, ES, G}
    assert all(faces[term] == {EC, ES, G} for term in PARTS)
    assert faces["variety"] == {G}
    shoes = trained_by_each_term(*build("sketches", pairs, {"translator.losses.attribute": 1})[:2])
    assert shoes["critic"] == {"critic"}
    for term in ("adversarial", "attribute", "paired", "paired_features"):
        assert shoes[term] == {EC, ES, G}


def test_the_faces_recipe_lowers_its_losses(celeba):
    # While the two sides fight, neither one's loss has to fall.
    calm = {"size": 64, "translator.losses.adversarial": 0, "translator.losses.attribute": 0}
    calm |= {f"translator.losses.{part}": 0 for part in PARTS}
    small = {"translator.batch": 8, "translator.network.critic_width": 16}
    torch.manual_seed(0)
    recipe = load_recipe("faces", calm | small)
    stage = TranslatorStage(open_data(celeba, recipe.data, 64).partition("train"), recipe, CPU)
    losses = [stage.step(index, stage.draw(np.random.default_rng(0))) for index in range(30)]
    for name in ("reconstruction", "colour", "critic"):
        assert losses[-1][name] < 0.9 * losses[0][name], name


def test_the_papers_sketches_are_unpaired_and_go_within_domains_too(pairs):
    stage, *_ = build("sketches-paper", pairs)
    batches = [stage.draw(np.random.default_rng(seed)) for seed in range(40)]
    assert 0.6 < torch.cat([batch.changed for batch in batches]).mean() < 0.9
    assert not any(batch.answered.any() for batch in batches)


def test_a_pairs_answer_is_cut_as_its_source_is(pairs):
    _, batch, _ = build("sketches", pairs, {"translator.within_share": 0, "data.hue_share": 0})
    assert batch.answered.all()
    for source, real in zip(batch.source[:, 0], batch.real[:, 0], strict=True):
        # The drawing is white where the photo's red is over 160 of 255.
        assert ((source > 0.26) == (real > 0.26)).float().mean() > 0.97


def test_the_critic_sees_both_pictures_moved_alike_by_whole_pixels():
    torch.manual_seed(0)
    pictures = to_tensor([np.asarray(tinted("red", seed)) for seed in range(20)])
    first, second = shifted([pictures, -pictures], 2)
    assert torch.equal(first, -second)
    moves = [(y, x) for y in range(-2, 3) for x in range(-2, 3)]
    found = {
        next(
            m
            for m in moves
            if torch.equal(before.roll(m, (1, 2))[:, 2:-2, 2:-2], after[:, 2:-2, 2:-2])
        )
        for before, after in zip(pictures, first, strict=True)
    }
    assert len(found) > 8


def test_typical_examples_are_the_plainest_of_their_domain(tmp_path):
    """Half of the blue folder is really red."""
    for folder, tints in {"trainA": ["red"] * 16, "trainB": ["red", "blue"] * 8}.items():
        (tmp_path / folder).mkdir()
        for seed, tint in enumerate(tints):
            tinted(tint, seed).save(tmp_path / folder / f"{seed}.png")

    def blue_share(typical):
        changes = {"translator.typical": typical, "translator.within_share": 0}
        stage, *_ = build("seasons", tmp_path, changes | {"translator.batch": 200})
        batch = stage.draw(np.random.default_rng(0))
        examples = batch.real[batch.target[:, 1] == 1]
        return (examples[:, 2] > examples[:, 0]).float().mean()

    assert blue_share(0) < 0.65 and blue_share(3) > 0.85


@pytest.mark.parametrize("name", ["faces", "seasons", "sketches", "seasons-paper"])
def test_a_step_never_reads_its_tensors_values(celeba, folders, pairs, name):
    """A GPU replays it as a recording, which cannot. Meta tensors have no values to read."""
    data = {"faces": celeba, "sketches": pairs}.get(name, folders)
    stage, batch, noise = build(name, data, {"translator.batch": 4})
    stage.to("meta").spectral.refine()
    inputs = type(batch)(*(tensor.to("meta") for tensor in batch)), noise.to("meta")
    terms = torch.func.functional_call(stage.objective, stage.spectral(), inputs)
    sum(terms.values()).backward()
    assert stage.objective.model.generator.head.weight.grad.is_meta


def test_a_checkpoint_with_the_retired_hair_finder_resumes(celeba):
    stage, batch, _ = build("faces", celeba)
    stage.step(0, batch)
    saved = {name: tensor.clone() for name, tensor in stage.snapshot().items()}
    last = len(stage.optimisers[1].param_groups[0]["params"])
    retired = ["objective.hair.finder.head.0.weight", f"optimiser1.{last}.exp_avg"]
    fresh = build("faces", celeba)[0]
    fresh.restore(saved | dict.fromkeys(retired, torch.ones(3)))
    torch.testing.assert_close(fresh.snapshot(), saved)


def test_the_critic_cannot_reach_the_plain_parts_of_a_picture():
    source = torch.zeros(1, 3, 64, 64)
    source[:, :, 32:] = torch.randn(3, 32, 64, generator=torch.Generator().manual_seed(0))
    fake = torch.rand_like(source).requires_grad_()
    shown = shielded(source, fake)
    shown.sum().backward()
    assert torch.allclose(shown, fake)
    assert not fake.grad[:, :, :20].any() and (fake.grad[:, :, 40:] > 0.99).all()
