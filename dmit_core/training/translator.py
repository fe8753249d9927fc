"""The stage that trains the encoders and the generator against the discriminators."""

import copy
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from dmit_core.discriminators import ContentDiscriminator
from dmit_core.layers import add_spectral_norm
from dmit_core.networks import DMIT
from dmit_core.training.backbone import Backbone, download_resnet18
from dmit_core.training.batches import Batch, BatchSampler
from dmit_core.training.celeba import LabelledFaces
from dmit_core.training.critics import FeatureCritic, PaperCritic
from dmit_core.training.loop import Stage
from dmit_core.training.objective import Objective, content_losses
from dmit_core.training.recipe import TranslatorRecipe


class TranslatorStage(Stage):
    def __init__(
        self, faces: LabelledFaces, recipe: TranslatorRecipe, size: int, device: torch.device
    ) -> None:
        super().__init__()
        self.recipe, self.device = recipe, device
        self.sampler = BatchSampler(faces, recipe, size)
        model = DMIT(recipe.network)
        self.result = copy.deepcopy(model).requires_grad_(False)  # a running average
        if recipe.network.spectral_norm:
            add_spectral_norm(model)
        self.objective = Objective(model, recipe)
        self.content_critic = ContentDiscriminator(recipe.network)
        self.critic = self._build_critic(size)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.model_weights = list(model.parameters())
        critics = [*self.critic.parameters(), *self.content_critic.parameters()]
        self.critic_weights = [weight for weight in critics if weight.requires_grad]
        self.optimisers = [
            torch.optim.Adam(weights, rate, betas=(0.5, 0.999), fused=True)
            for weights, rate in (
                (self.model_weights, recipe.learning_rate),
                (self.critic_weights, recipe.critic_learning_rate),
            )
        ]

    def _build_critic(self, size: int) -> nn.Module:
        if self.recipe.critic == "paper":
            return PaperCritic(self.recipe.network)
        rng = np.random.default_rng(self.recipe.seed)
        examples = torch.cat([self.sampler.draw(rng).real for _ in range(8)])
        backbone = Backbone(download_resnet18())
        return FeatureCritic(backbone, self.recipe.network.domain_dim, size, examples)

    def losses(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """The model's weighted terms, and the discriminators' loss."""
        noise = torch.randn(2, len(batch.source), self.recipe.network.style_dim, device=self.device)
        forward = self.objective(batch, noise)
        verdict = self.critic(batch, forward.fake, self.objective.sampled)
        telling, hiding = content_losses(self.content_critic, forward.content, batch)
        style_recovery, content_recovery = self.objective.recovery_terms(forward)
        terms = forward.terms | {
            "adversarial": self.recipe.losses.adversarial * verdict.adversarial_loss,
            "attribute": self.recipe.losses.attribute * verdict.attribute_loss,
            "content_adversarial": self.recipe.losses.content_adversarial * hiding,
            "style_recovery": style_recovery,
            "content_recovery": content_recovery,
        }
        return terms, verdict.critic_loss + telling

    def backward(self, terms: dict[str, Tensor], critic_loss: Tensor) -> None:
        """Both sides learn from one forward pass, each from its own loss alone."""
        self.zero_grad()
        critic_loss.backward(inputs=self.critic_weights, retain_graph=True)
        torch.stack(list(terms.values())).sum().backward(inputs=self.model_weights)

    def step(self, index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = Batch(*(tensor.to(self.device) for tensor in self.sampler.draw(rng)))
        terms, critic_loss = self.losses(batch)
        self.backward(terms, critic_loss)
        for optimiser in self.optimisers:
            optimiser.step()
        self._average(1 / min(1 + index / 4, self.recipe.average_steps))
        return terms | {"critic": critic_loss}

    @torch.no_grad()
    def _average(self, rate: float) -> None:
        # Read as an attribute, a weight comes with its spectral norm already applied.
        for name, average in self.result.named_parameters():
            average.lerp_(attrgetter(name)(self.objective.model), rate)
