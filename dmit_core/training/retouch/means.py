"""What the retouching networks measure on real faces, where the rest is learnt by descent."""

import logging
from pathlib import Path

from dmit_core.checkpoint import LIPS_FILE, MEANS_FILE, load_checkpoint, save_checkpoint, under
from dmit_core.data.dataset import Dataset
from dmit_core.retouch.dye import Dye
from dmit_core.retouch.expression import Expression
from dmit_core.training import distributed
from dmit_core.training.retouch.shades import fit_shades
from dmit_core.training.retouch.smile import fit_smile

log = logging.getLogger(__name__)


def measured_expression(folder: Path, faces: Dataset) -> Expression:
    """With the run's tracer and means. They are measured once, and saved with the dye's."""
    expression, path = Expression().eval(), folder / MEANS_FILE
    if path.exists():
        expression.load_state_dict(under("expression.", load_checkpoint(path)[0]))
        return expression
    if not (folder / LIPS_FILE).exists():
        raise ValueError(f"{folder} has no {LIPS_FILE}: train its lips stage first")
    log.info("measuring the mean smile, and the shades of hair")
    expression.tracer.load_state_dict(under("result.", load_checkpoint(folder / LIPS_FILE)[0]))
    fit_smile(expression, faces)
    fit_shades(dye := Dye(), faces)
    if distributed.rank() == 0:
        means = expression.state_dict(prefix="expression.") | dye.state_dict(prefix="dye.")
        save_checkpoint(path, means, {})
    return expression
