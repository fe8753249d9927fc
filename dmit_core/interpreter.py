"""Reads a request for a face edit, from what the frozen sentence encoder makes of its tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS

TOKEN_DIM, WIDTH, REACH = 384, 96, 3


class Interpreter(nn.Module):
    """A pooled embedding hardly tells "smile" from "don't smile", or "blond to brown" from its
    reverse. So each token votes, having seen its neighbours and the whole sentence.
    """

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Dropout(0.2), nn.Linear(TOKEN_DIM, WIDTH), nn.ReLU())
        self.neighbours = nn.ModuleList(
            nn.Conv1d(WIDTH, WIDTH, 2 * REACH + 1, padding=REACH) for _ in range(2)
        )
        self.whole, self.votes = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, len(FACE_DOMAINS))

    def forward(self, tokens: Tensor, mask: Tensor) -> list[Tensor]:
        """For each group, the logits of leaving it alone and then of each of its domains.

        `tokens` is (N, L, TOKEN_DIM), and `mask` is (N, L, 1) with 0 for padding.
        """
        x = self.project(tokens) * mask
        for layer in self.neighbours:
            around = layer(x.transpose(1, 2)).transpose(1, 2) + self.whole(x.amax(1, keepdim=True))
            x = (x + F.dropout(F.relu(around), 0.1, self.training)) * mask
        logits = (self.votes(x) - 1e4 * (1 - mask)).amax(1)
        groups = logits.split([len(members) for members in FACE_GROUPS.values()], dim=1)
        return [torch.cat([torch.zeros_like(group[:, :1]), group], dim=1) for group in groups]
