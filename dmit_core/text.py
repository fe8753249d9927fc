"""How a sentence becomes a domain vector. The engine shares this, so it needs no torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the encoder was made for


@dataclass(frozen=True)
class TextEncoding:
    """A frozen sentence encoder, then a fixed projection onto what the captions differ in."""

    encoder: str
    mean: list[float]  # of the captions' embeddings
    projection: list[list[float]]  # a row for each number of the domain vector

    def __post_init__(self) -> None:
        if {len(row) for row in self.projection} != {len(self.mean)}:
            raise ValueError("each row of the text projection must be as long as its mean")
        if not np.isfinite([self.mean, *self.projection]).all():
            raise ValueError("the text projection has a value that is not finite")

    def domains(self, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
        return ((embeddings - self.mean) @ np.transpose(self.projection)).astype(np.float32)


def pool(tokens: NDArray[np.float32]) -> NDArray[np.float32]:
    """A sentence's embedding, from the encoder's output for each of its tokens."""
    mean = tokens.mean(axis=0)
    return mean / np.linalg.norm(mean)
