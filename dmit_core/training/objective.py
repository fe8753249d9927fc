"""DMIT's two paths: disentangle a picture and redraw it, and translate it to another domain."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.discriminators import ContentDiscriminator
from dmit_core.networks import DMIT, Edit
from dmit_core.training.batches import Batch
from dmit_core.training.recipe import TranslatorRecipe

MASK_LOGIT_RANGE = 3.0  # beyond it the sigmoid is flat, and a shut mask would never open again

Terms = dict[str, Tensor]


class Forward(NamedTuple):
    terms: Terms  # the encoders' and the generator's losses, weighted
    fake: Tensor
    content: Tensor
    sampled_style: Tensor  # of the first translations


def _frozen(network: nn.Module, *inputs: Tensor) -> Tensor:
    """Call `network` so that gradients pass through it without training it."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return torch.func.functional_call(network, weights, inputs)


class Objective(nn.Module):
    def __init__(self, model: DMIT, recipe: TranslatorRecipe) -> None:
        super().__init__()
        self.model, self.weights = model, recipe.losses
        self.reconstructed = max(1, round(recipe.batch * recipe.reconstructed_share))
        own = min(round(recipe.batch * recipe.own_style_share), recipe.batch - 1)
        self.borrowed = (recipe.batch - own) // 2
        self.sampled = recipe.batch - own - self.borrowed

    def forward(self, batch: Batch, noise: Tensor) -> Forward:
        """`noise` is (2, N, style_dim), from N(0, 1)."""
        weights, count, sampled = self.weights, self.reconstructed, self.sampled
        own = sampled + self.borrowed
        content = self.model.content_encoder(batch.source)
        mean, log_variance = self.model.style_encoder(batch.source)
        encoded = mean + noise[0] * (log_variance / 2).exp()
        # Each translation borrows its style from the picture before it in the batch.
        styles = torch.cat([noise[1, :sampled], mean[sampled - 1 : own - 1], mean[own:]]).detach()

        # Both paths share one pass through the generator: reconstructions first.
        def both(same: Tensor, changed: Tensor | None = None) -> Tensor:
            return torch.cat([same[:count], same if changed is None else changed])

        source = both(batch.source)
        # The sampled style's recovery trains G alone, so those rows do not reach back to Ec.
        translated = torch.cat([content[:sampled].detach(), content[sampled:]])
        inputs = both(content, translated), both(batch.present, batch.target), both(encoded, styles)
        terms: Terms = {}
        if self.model.config.edits:
            edit = self.model.generator(*inputs, source, both(batch.present))
            drawn = _apply_with_open_gradients(edit, source)
            terms |= self._edit_terms(edit, source)
        else:
            drawn = self.model.generator(*inputs)

        distance = (drawn - source).abs().mean((1, 3))
        kl = (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        terms["reconstruction"] = weights.reconstruction * distance[:count].mean()
        terms["kl"] = weights.kl * kl
        terms["stay"] = (batch.stay * distance[count:]).mean()
        return Forward(terms, drawn[count:], content, styles[:sampled])

    def recovery_terms(self, forward: Forward) -> tuple[Tensor, Tensor]:
        """The style's recovery, which trains G alone, and the content's, which trains Ec alone."""
        recovered = _frozen(self.model.style_encoder, forward.fake[: self.sampled])[0]
        style = self.weights.style_recovery * F.l1_loss(recovered, forward.sampled_style)
        if not self.weights.content_recovery:
            return style, torch.zeros_like(style)
        recovered = self.model.content_encoder(forward.fake.detach())
        content = F.l1_loss(recovered, forward.content.detach())
        return style, self.weights.content_recovery * content

    def _edit_terms(self, edit: Edit, source: Tensor) -> Terms:
        weights, count = self.weights, self.reconstructed
        # A shut mask reconstructs for free, so it is the colour that has to prove the codes.
        miss = (edit.colour - source).abs().mean((1, 2, 3))
        excess = F.relu(edit.mask_logit.abs() - MASK_LOGIT_RANGE)
        roughness = edit.flow.diff(dim=2).square().mean() + edit.flow.diff(dim=3).square().mean()
        return {
            "colour": weights.colour * (miss[count:].mean() + 2 * miss[:count].mean()),
            "mask_range": weights.mask_range * excess.square().mean(),
            "flow_size": weights.flow_size * edit.flow.abs().mean(),
            "flow_roughness": weights.flow_roughness * roughness,
        }


def _apply_with_open_gradients(edit: Edit, image: Tensor) -> Tensor:
    """`edit.apply`, with the gradients of a mask that is never quite shut."""
    warped = edit.warp(image)
    paint = edit.colour - warped
    soft = edit.mask_logit.sigmoid() * paint
    return warped + soft + (edit.mask * paint - soft).detach()


def content_losses(
    discriminator: ContentDiscriminator, content: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """Dc's least-squares loss, and that of the encoder, which wants Dc unable to tell."""
    scores = discriminator(content.repeat(2, 1, 1, 1), torch.cat([batch.present, batch.target]))
    own, other = scores.chunk(2)
    return (own - 1).square().mean() + other.square().mean(), (scores - 0.5).square().mean()
