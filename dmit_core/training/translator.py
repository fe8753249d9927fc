"""The stage that trains the encoders and the generator against the discriminators."""

import copy
import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dmit_core.checkpoint import Tensors, under
from dmit_core.data.dataset import Dataset, Picture
from dmit_core.evaluation.trial import Pictures
from dmit_core.networks import DMIT, EditingGenerator
from dmit_core.pretrained import download_resnet18
from dmit_core.text import TextEncoding
from dmit_core.training.backbone import Backbone
from dmit_core.training.batches import Batch, CaptionSampler, DomainSampler, Sampler
from dmit_core.training.critics import FeatureCritic, Features, PaperCritic
from dmit_core.training.crops import to_pictures, to_tensor
from dmit_core.training.faces.critic import FaceCritic
from dmit_core.training.faces.sampler import FaceSampler
from dmit_core.training.machine import Machine
from dmit_core.training.objective import NOISES, Objective
from dmit_core.training.recipe import Recipe
from dmit_core.training.sentences import sentence_domains
from dmit_core.training.spectral import SpectralNorms
from dmit_core.training.stage import Stage
from dmit_core.training.typical import typicality

log = logging.getLogger(__name__)

PREVIEW_ROWS, PREVIEW_STYLES = 8, 3
REPEAT_COST = 1.0  # less than the distance between two folders' domains
CLASSIFIERS = "critic.classifiers."
UNWEIGHTED = "stay", "critic", "content_critic"
# Checkpoints may hold these, which only served losses that no longer exist.
RETIRED = "objective.hair.", "objective.colour_code.inverse"


class TranslatorStage(Stage):
    def __init__(
        self,
        data: Dataset,
        whole: Recipe,
        machine: Machine,
        text: TextEncoding | None = None,
        held_out: Pictures | None = None,
    ) -> None:
        super().__init__(machine)
        self.held_out = held_out
        assert whole.translator
        recipe, self.knows_present = whole.translator, whole.reader is not None
        sampler: Sampler | FaceSampler
        if text:
            domains = sentence_domains(data, text)
            sampler = CaptionSampler(data, recipe, whole.data, whole.size, domains)
        else:
            recipe = replace(recipe, network=replace(recipe.network, domain_dim=len(data.domains)))
            if whole.data.layout == "celeba":
                sampler = FaceSampler(data, recipe, whole.size)
            else:
                sampler = DomainSampler(data, recipe, whole.data, whole.size)
        self.recipe, self.draw = recipe, sampler.draw
        self.loss_weights = asdict(recipe.losses) | dict.fromkeys(UNWEIGHTED, 1)

        model = DMIT(recipe.network)
        if isinstance(model.generator, EditingGenerator) and not recipe.warp:
            model.generator.flow.requires_grad_(False).weight.zero_()
        self.result: DMIT = copy.deepcopy(model).eval().requires_grad_(False)  # a running average
        critic = self._build_critic(data, whole)
        if recipe.typical:
            if not (isinstance(sampler, DomainSampler) and isinstance(critic, FeatureCritic)):
                raise ValueError("typical needs folders or pairs, and the feature critic")
            sampler.prefer(typicality(data, critic.features, whole.size), recipe.typical)
        self.objective = Objective(model, critic, recipe, knows_present=self.knows_present)
        normalised = ["content_critic.", "critic.discriminators.", "critic.heads."]
        if recipe.network.spectral_norm:
            normalised.append("model.")
        self.spectral = SpectralNorms(self.objective, tuple(normalised))
        machine.place(self)
        self._average(1)
        if machine.compiled:
            self.objective.compile(dynamic=False)

        learning: Tensors = {n: w for n, w in self.objective.named_parameters() if w.requires_grad}
        rest = {k: v for k, v in learning.items() if not k.startswith(("model.", CLASSIFIERS))}
        self.optimisers = [
            torch.optim.AdamW(weights.values(), rate, (0.5, 0.999), weight_decay=decay, fused=True)
            for weights, rate, decay in (
                (under("model.", learning), recipe.learning_rate, 0),
                (rest, recipe.critic_learning_rate, 0),
                (
                    under(CLASSIFIERS, learning),
                    recipe.critic_learning_rate,
                    recipe.classifier_decay,
                ),
            )
            if weights
        ]

    def _build_critic(self, data: Dataset, whole: Recipe) -> nn.Module:
        if self.recipe.critic == "paper":
            return PaperCritic(self.recipe.network, self.recipe.sampled)
        rng = np.random.default_rng(self.recipe.seed)
        examples = torch.cat([self.draw(rng).real for _ in range(8)])[:64]
        features = Features(Backbone(data.backbone or download_resnet18()), examples)
        if whole.data.layout == "celeba":
            return FaceCritic(features, self.recipe.network, whole.size)
        return FeatureCritic(features, self.recipe.network, sentences=not data.groups)

    def losses(self, batch: Batch) -> Tensors:
        shape = NOISES, len(batch.source) * self.recipe.translations, self.recipe.network.style_dim
        noise = torch.randn(shape, device=self.machine.device)
        self.spectral.refine()
        weights = self.spectral()
        with self.machine.autocast():
            terms = torch.func.functional_call(self.objective, weights, (batch, noise))
        return {k: self.loss_weights[k] * term for k, term in terms.items() if self.loss_weights[k]}

    def update(self, index: int) -> None:
        model, *critics = self.optimisers
        for critic in critics:
            if any(weight.grad is not None for weight in critic.param_groups[0]["params"]):
                self.scaler.step(critic)
        if index >= self.recipe.critic_head_start:
            self.scaler.step(model)
            self._average(1 / min(1 + index / 4, self.recipe.average_steps))

    @torch.no_grad()
    def _average(self, rate: float) -> None:
        weights: Tensors = dict(self.objective.model.named_parameters())
        weights |= under("model.", self.spectral("model."))
        torch._foreach_lerp_(list(self.result.parameters()), list(weights.values()), rate)

    def restore(self, tensors: Tensors) -> None:
        kept = {k: v for k, v in tensors.items() if not k.startswith(RETIRED)}
        # The hair finder's moments came last among the discriminators'.
        count = len(self.optimisers[1].param_groups[0]["params"])
        for key in under("optimiser1.", tensors):
            if int(key.split(".")[0]) >= count:
                del kept[f"optimiser1.{key}"]
        super().restore(kept)

    def start_from(self, tensors: Tensors, source: Path) -> None:
        """Layers that take the domain start anew if it has another size."""
        model, own = under("result.", tensors), self.objective.state_dict()
        given = under("objective.", tensors) | {f"model.{k}": v for k, v in model.items()}
        fitting = {k: v for k, v in given.items() if k in own and v.shape == own[k].shape}
        if not self.recipe.warp:
            fitting.pop("model.generator.flow.weight", None)
        anew = under("model.", own).keys() - under("model.", fitting).keys()
        free = {"generator.biases.weight", "generator.flow.weight"}
        if model.keys() != under("model.", own).keys() or anew - free:
            raise ValueError(f"{source} holds another network than the recipe's")
        if "generator.biases.weight" in anew:
            log.info("%s has another number of domains: their weights start anew", source)
        self.objective.load_state_dict(fitting, strict=False)
        self.spectral.settle()
        self._average(1)
        if self.objective.origin is not None:
            self.objective.origin.load_state_dict(self.result.state_dict())

    def _on_held_out(self, batch: Batch) -> Batch:
        """Each source gives way to the held-out picture whose domain is nearest to its own."""
        if not self.held_out:
            return batch
        present, chosen = torch.from_numpy(self.held_out.present).float(), list[int]()
        for distances in torch.cdist(batch.present, present):
            distances[chosen] += REPEAT_COST
            chosen.append(int(distances.argmin()))
        sources = to_tensor([self.held_out.squares[index] for index in chosen])
        return batch._replace(source=sources, present=present[chosen])

    @torch.no_grad()
    def preview(self) -> Picture:
        """A row for each picture: itself, redrawn, then translated in its own and other styles."""
        rng, model = np.random.default_rng(self.recipe.seed), self.result
        batches = [self.draw(rng) for _ in range(-(-PREVIEW_ROWS // self.recipe.batch))]
        rows = (torch.cat(field)[:PREVIEW_ROWS] for field in zip(*batches, strict=True))
        batch: Batch = self.machine.receive(self._on_held_out(Batch(*rows)))
        own = model.style_encoder(batch.source)[0]
        sampled = torch.from_numpy(rng.normal(size=(PREVIEW_STYLES, *own.shape))).to(own)
        requests = [(batch.present, own), *((batch.target, s) for s in (own, *sampled))]
        requests.append((batch.target, model.style_encoder(batch.real)[0]))
        present = batch.present * self.knows_present
        drawn = [model.translate(batch.source, *request, present) for request in requests]
        return np.concatenate(to_pictures(torch.cat([batch.source, *drawn, batch.real], dim=3)))
