"""DMIT's two paths: disentangle a picture and redraw it, and translate it to another domain."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.discriminators import ContentDiscriminator
from dmit_core.networks import DMIT, Edit
from dmit_core.training.batches import Batch
from dmit_core.training.colour_code import ColourCode, colour_on_white, tint
from dmit_core.training.critics import Terms, frozen, mean_where, shifted
from dmit_core.training.likeness import LIKENESS, shielded
from dmit_core.training.recipe import TranslatorRecipe

MASK_LOGIT_RANGE = 3.0  # beyond it the sigmoid is flat, and a shut mask would never open again
DIVERSITY_EPSILON = 1e-5
WHITE = 0.98
CRITIC_TERMS = {"adversarial", "attribute", "paired_features", "mouth", "face", "head"}
NOISES = 4  # for each translation: encoding its source, two sampled styles, encoding its example


def _sample(mean: Tensor, log_variance: Tensor, noise: Tensor) -> Tensor:
    return mean + noise * (log_variance / 2).exp()


class Objective(nn.Module):
    """Every loss of one step, unweighted. Each reaches only the networks that it trains."""

    def __init__(
        self, model: DMIT, critic: nn.Module, recipe: TranslatorRecipe, *, knows_present: bool
    ) -> None:
        super().__init__()
        self.model, self.critic, self.knows_present = model, critic, knows_present
        # Plain values, so that a compiled step does not depend on the weights of the terms.
        self.used = {name for name, weight in vars(recipe.losses).items() if weight}
        self.reconstructed = max(1, round(recipe.batch * recipe.reconstructed_share))
        self.sampled, self.restyled = recipe.sampled, recipe.sampled + recipe.borrowed
        self.sampled_share = recipe.sampled / (recipe.batch * recipe.translations)
        self.translations, self.borrow, self.warps = recipe.translations, recipe.borrow, recipe.warp
        self.content_critic = (
            ContentDiscriminator(recipe.network) if "content_adversarial" in self.used else None
        )
        self.critic_shift, self.origin, self.uses_critic = recipe.critic_shift, None, True
        if "anchor" in self.used:
            self.origin = copy.deepcopy(model).requires_grad_(False)
            self.uses_critic = bool(self.used & CRITIC_TERMS)
            # Or it would learn to give the styles in which the origin changes nothing.
            model.style_encoder.requires_grad_(False)
        self.colour_code = ColourCode() if "style_colour" in self.used else None

    def forward(self, batch: Batch, noise: Tensor) -> Terms:
        """`noise` is (NOISES, translations, style_dim), from N(0, 1)."""
        count, sampled, size = self.reconstructed, self.sampled, len(batch.source)
        content = self.model.content_encoder(batch.source)
        mean, log_variance = (t.float() for t in self.model.style_encoder(batch.source))
        encoded = _sample(mean, log_variance, noise[0, :size])
        terms = {"kl": (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2}
        if self.content_critic is not None:
            terms |= content_terms(self.content_critic, content, batch)

        if self.translations > 1:
            batch = Batch(*(torch.cat([t] * self.translations) for t in batch))
            content, mean, encoded = (
                torch.cat([t] * self.translations) for t in (content, mean, encoded)
            )

        # Both paths share one pass through the generator: reconstructions first.
        def both(same: Tensor, changed: Tensor | None = None) -> Tensor:
            return torch.cat([same[:count], same if changed is None else changed])

        # The sampled style's recovery trains G alone, so those rows do not reach back to Ec.
        translated = torch.cat([content[:sampled].detach(), content[sampled:]])
        source, styles = both(batch.source), self._styles(batch, mean, noise)
        drawn, edit = self._draw(
            both(content, translated),
            both(batch.present, batch.target),
            both(encoded, styles),
            source,
            both(batch.present),
        )
        fake, distance = drawn[count:], (drawn - source).abs().mean(1)
        terms["reconstruction"] = distance[:count].mean()
        terms["stay"] = (batch.stay * distance[count:]).mean()
        if edit is not None:
            terms |= self._edit_terms(edit, source)

        # An answer is right only in its own style.
        borrowed = F.pad(
            batch.answered[sampled : self.restyled], (sampled, len(fake) - self.restyled)
        )
        terms["paired"] = mean_where((fake - batch.real).abs(), borrowed)
        if "tint" in self.used:
            misses = F.avg_pool2d(drawn - both(batch.source, batch.real), 4)
            known = both(torch.ones_like(borrowed), borrowed)
            terms["tint"] = mean_where(tint(misses).abs(), known)
        if "background" in self.used:
            blank = F.avg_pool2d(batch.real.amin(1, keepdim=True), 5, 1, 2, False, False) > WHITE
            terms["background"] = mean_where(blank * (1 - fake), batch.answered - borrowed)
        terms |= {k: term(batch.source, fake) for k, term in LIKENESS.items() if k in self.used}
        real = batch.real
        shown = shielded(batch.source, fake) if "smoothness" in self.used else fake
        if self.critic_shift:
            real, shown = shifted([real, shown], self.critic_shift)
        if self.uses_critic:
            terms |= self.critic(batch._replace(real=real, answered=borrowed), shown)
        if self.origin is not None:
            told = batch.present * self.knows_present
            before = self.origin.translate(batch.source, batch.target, styles.detach(), told)
            terms["anchor"] = (fake - before).abs().mean()
        if self.colour_code is not None:
            centre, spread = self.model.style_encoder(batch.real)
            style = _sample(centre.float(), spread.float(), noise[3])
            terms["style_colour"] = self.colour_code(style, colour_on_white(batch.real))
        first = Batch(*(t[:sampled] for t in batch))
        codes = content[:sampled].detach(), encoded[:sampled], noise[:, :sampled]
        return terms | self._sampled_terms(first, fake[:sampled], *codes)

    def _styles(self, batch: Batch, mean: Tensor, noise: Tensor) -> Tensor:
        rows = slice(self.sampled, self.restyled)
        if self.borrow == "neighbour" or self.sampled == self.restyled:
            borrowed = mean.roll(1, 0)[rows].detach()
        else:
            centre, log_variance = self.model.style_encoder(batch.real[rows])
            borrowed = _sample(centre.float(), log_variance.float(), noise[3, rows])
        return torch.cat([noise[1, : self.sampled], borrowed, mean[self.restyled :].detach()])

    def _draw(
        self, content: Tensor, domain: Tensor, style: Tensor, image: Tensor, present: Tensor
    ) -> tuple[Tensor, Edit | None]:
        if not self.model.config.edits:
            return self.model.generator(content, domain, style).float(), None
        told = present if self.knows_present else torch.zeros_like(present)
        # Half precision could not tell a warp's sampling positions apart.
        edit = Edit(*(t.float() for t in self.model.generator(content, domain, style, image, told)))
        warped = edit.warp(image) if self.warps else image
        # `edit.apply`, with the gradients of a mask that is never quite shut.
        paint = edit.colour - warped
        soft = edit.mask_logit.sigmoid() * paint
        return warped + soft + (edit.mask * paint - soft).detach(), edit

    def _sampled_terms(
        self, batch: Batch, fake: Tensor, content: Tensor, encoded: Tensor, noise: Tensor
    ) -> Terms:
        """What is asked of the translations in a sampled style alone."""
        terms, style, other_style = {}, noise[1], noise[2]
        if "style_recovery" in self.used:
            recovered = frozen(self.model.style_encoder, fake)[0]
            terms["style_recovery"] = (recovered - style).abs().mean()
        if "content_recovery" in self.used:
            recovered = self.model.content_encoder(fake.detach())
            terms["content_recovery"] = (recovered.float() - content).abs().mean()
        if "cycle" in self.used:
            recovered = self.model.content_encoder(fake)
            back, _ = self._draw(recovered, batch.present, encoded, fake, batch.target)
            terms["cycle"] = (back - batch.source).abs().mean()
        request = content, batch.target, other_style, batch.source, batch.present
        if "variety" in self.used:
            with torch.no_grad():
                other, _ = self._draw(*request)
            apart = (batch.stay * (fake - other).abs().mean(1)).mean()
            terms["variety"] = -self.sampled_share * apart
        if "diversity" in self.used:
            other, _ = self._draw(*request)
            apart = (fake - other).abs().mean() + DIVERSITY_EPSILON
            terms["diversity"] = (style - other_style).abs().mean() / apart
        return terms

    def _edit_terms(self, edit: Edit, source: Tensor) -> Terms:
        count = self.reconstructed
        # A shut mask reconstructs for free, so it is the colour that has to prove the codes.
        miss = (edit.colour - source).abs().mean((1, 2, 3))
        terms = {
            "colour": miss[count:].mean() + 2 * miss[:count].mean(),
            "mask_range": F.relu(edit.mask_logit.abs() - MASK_LOGIT_RANGE).square().mean(),
        }
        if self.warps:
            terms["flow_size"] = edit.flow.abs().mean()
            terms["flow_roughness"] = (
                edit.flow.diff(dim=2).square().mean() + edit.flow.diff(dim=3).square().mean()
            )
        return terms


def content_terms(discriminator: ContentDiscriminator, content: Tensor, batch: Batch) -> Terms:
    """Dc's least-squares loss, and that of the encoder, which wants Dc unable to tell."""
    twice, domains = torch.cat([content, content]), torch.cat([batch.present, batch.target])
    own, other = discriminator(twice.detach(), domains).float().chunk(2)
    return {
        "content_critic": (own - 1).square().mean() + mean_where(other.square(), batch.changed),
        "content_adversarial": (frozen(discriminator, twice, domains).float() - 0.5)
        .square()
        .mean(),
    }
