"""Makes a group's edits stronger or fainter for good, by scaling the weights that read its domains.

A discriminator accepts the faintest real example of a domain, but people expect an obvious one.
"""

import copy
import math
from dataclasses import replace

from engine.bundle.trained import TrainedModel
from engine.errors import UsageError

MOST = 3.0


def emphasise(model: TrainedModel, entries: list[str]) -> TrainedModel:
    """Each entry is GROUP=FACTOR. The result has other weights, so it is no longer calibrated."""
    if not entries:
        return model
    network, domains = copy.deepcopy(model.network), model.manifest().domains
    retouch = copy.deepcopy(model.retouch)
    edits = network.config.edits
    # The weights that read the domain, then those that read its change from the present one.
    blocks = network.generator.biases.weight.data.split(len(domains) or 1, dim=1)[: 1 + edits]
    for entry in entries:
        group, factor = _parse(entry, list(model.groups))
        columns = [domains.index(domain) for domain in model.groups[group]]
        if retouch:
            retouch.emphasis[columns] *= factor
        if model.face and edits:
            blocks[1][:, columns] *= factor
        else:  # it is not told the present domain, so the domains move apart instead
            for block in blocks:
                block[:, columns] = block[:, columns].mean(1, True).lerp(block[:, columns], factor)
    return replace(model, network=network, retouch=retouch, ranges={}, int8=None)


def _parse(entry: str, groups: list[str]) -> tuple[str, float]:
    group, _, number = (part.strip() for part in entry.partition("="))
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if group not in groups or not 0 < factor <= MOST:
        raise UsageError(
            f"an emphasis is GROUP=FACTOR for one of {groups}, above 0 and up to {MOST:g},"
            f" not {entry!r}"
        )
    return group, factor
