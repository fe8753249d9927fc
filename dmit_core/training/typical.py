"""Scores how plainly each picture shows its domain.

Many winter photos have no snow. A critic that took them for examples would ask for none.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dmit_core.data.dataset import Dataset
from dmit_core.training.critics import Features
from dmit_core.training.crops import Window, to_tensor

DECAY = 3.0  # so strong that the probe cannot learn single pictures


@torch.no_grad()
def typicality(data: Dataset, features: Features, size: int) -> NDArray[np.float32]:
    """(N, domains), by ridge regression on each picture's mean features."""
    rows = []
    for indices in torch.arange(len(data)).split(32):
        pictures = to_tensor([Window().cut(data.picture(i), size) for i in indices.tolist()])
        rows.append(torch.cat([level.mean((2, 3)) for level in features(pictures)], dim=1))
    described = F.batch_norm(torch.cat(rows), None, None, training=True)
    gram = described.T @ described + DECAY * len(data) * torch.eye(described.shape[1])
    return (described @ torch.linalg.solve(gram, described.T @ torch.tensor(data.labels))).numpy()
