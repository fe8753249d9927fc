"""The domain encoder for text: a frozen sentence encoder, and a projection fitted in one go."""

from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dmit_core.data.dataset import Dataset
from dmit_core.pretrained import load_transformer
from dmit_core.text import ENCODER, MAX_TOKENS, TextEncoding, pool

Embeddings = dict[str, NDArray[np.float32]]

RIDGE = 0.3  # of the mean variance: keeps directions that no caption uses from being magnified
DOMAIN_LENGTH = 2.0  # about that of a face's labels


def open_encoder() -> tuple[Any, Any]:
    """The network and its tokenizer."""
    network = load_transformer(ENCODER)
    from transformers import AutoTokenizer

    return network, AutoTokenizer.from_pretrained(ENCODER)


@torch.no_grad()
def embed(sentences: list[str]) -> Embeddings:
    network, tokenizer = open_encoder()
    ids = tokenizer(sentences, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    embeddings: Embeddings = {}
    # Sentences of one length need no padding, so none depends on the others.
    by_length = sorted(range(len(ids)), key=lambda index: len(ids[index]))
    for _, alike in groupby(by_length, lambda index: len(ids[index])):
        for chunk in torch.tensor(list(alike)).split(256):
            tokens = network(torch.tensor([ids[index] for index in chunk])).last_hidden_state
            embeddings |= {
                sentences[i]: pool(t) for i, t in zip(chunk, tokens.numpy(), strict=True)
            }
    return embeddings


def embeddings_of(data: Dataset) -> Embeddings:
    if missing := [sentence for sentence in data.sentences if sentence not in data.embeddings]:
        data.embeddings.update(embed(missing))
    return data.embeddings


def fit_encoding(data: Dataset, domain_dim: int) -> TextEncoding:
    """Linear discriminant analysis, with each picture's captions as a class.

    It keeps what tells pictures apart, and drops the ways of saying the same thing.
    """
    embeddings = embeddings_of(data)
    counts = Counter(example.captions for example in data.examples)
    if len(counts) < 2:
        raise ValueError("every picture has the same captions")
    classes = [np.array([embeddings[text] for text in texts], np.float64) for texts in counts]
    shares = np.array(list(counts.values())) / len(data)
    centres = np.stack([members.mean(axis=0) for members in classes])
    mean = shares @ centres
    if domain_dim > len(mean):
        raise ValueError(f"domain_dim cannot be above the encoder's {len(mean)}")
    between = (centres - mean).T * shares @ (centres - mean)
    spread = np.concatenate(
        [(m - m.mean(axis=0)) * np.sqrt(s / len(m)) for m, s in zip(classes, shares, strict=True)]
    )
    within = spread.T @ spread
    within += RIDGE * np.trace(within + between) / len(mean) * np.eye(len(mean))
    whiten = np.linalg.inv(np.linalg.cholesky(within))
    ratios, directions = np.linalg.eigh(whiten @ between @ whiten.T)
    ratios, rows = ratios[::-1][:domain_dim].clip(0), (directions.T @ whiten)[::-1][:domain_dim]
    # Each direction gets unit variance, then shrinks by how much of that is wording.
    reliability = ratios / (1 + ratios)
    scales = reliability / np.sqrt(1 + ratios) * DOMAIN_LENGTH / np.linalg.norm(reliability)
    return TextEncoding(ENCODER, mean.round(6).tolist(), (rows.T * scales).T.round(6).tolist())


def sentence_domains(data: Dataset, encoding: TextEncoding) -> Embeddings:
    embeddings = embeddings_of(data)
    vectors = encoding.domains(np.stack([embeddings[sentence] for sentence in data.sentences]))
    return dict(zip(data.sentences, vectors, strict=True))
