"""A data set in one small file, with what training would download: for a machine offline."""

import io
import json
import logging
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dmit_core.checkpoint import Tensors, load_checkpoint, save_checkpoint, under
from dmit_core.data.dataset import Dataset, Example

log = logging.getLogger(__name__)

QUALITIES = range(95, 5, -5)  # of WebP
SAMPLED_PICTURES = 200
HEADER_BYTES = 20_000


def write_pack(data: Dataset, layout: str, path: Path, max_bytes: int) -> None:
    """At the best quality that fits. Pictures are stored as training reads them: cut and shrunk."""
    records = [[e.name, e.partition, e.domains, e.captions, e.pair, e.turn] for e in data.examples]
    tensors: Tensors = {f"backbone.{k}": v.half() for k, v in (data.backbone or {}).items()}
    tensors["examples"] = _as_tensor(zlib.compress(json.dumps(records).encode()))
    if data.sentences:
        embeddings = np.stack([data.embeddings[sentence] for sentence in data.sentences])
        tensors["embeddings"] = torch.from_numpy(embeddings).half()
    if maps := [e.parts for e in data.examples if isinstance(e.parts, bytes)]:
        tensors["parts"] = _as_tensor(b"".join(maps))
        tensors["part_lengths"] = torch.tensor([len(file) for file in maps])
    room = max_bytes - HEADER_BYTES - 8 * len(data) - sum(t.nbytes for t in tensors.values())
    few = data.sample(SAMPLED_PICTURES)
    for quality in QUALITIES:
        if sum(map(len, _encode_all(few, quality))) * len(data) / len(few) > room:
            continue
        files = _encode_all(data, quality)
        if sum(map(len, files)) <= room:
            tensors["pictures"] = _as_tensor(b"".join(files))
            tensors["lengths"] = torch.tensor([len(file) for file in files])
            about = {"layout": layout, "groups": data.groups, "exact_size": data.exact_size}
            save_checkpoint(path, tensors, about)
            log.info("wrote %d pictures to %s, at WebP quality %d", len(data), path, quality)
            return
    raise ValueError(f"{len(data)} pictures do not fit in {max_bytes / 1e6:g} MB")


def read_pack(path: Path, layout: str) -> Dataset:
    tensors, about = load_checkpoint(path)
    if about.get("layout") != layout:
        raise ValueError(f"{path} is not a pack of {layout} data, which the recipe needs")
    try:
        records = json.loads(zlib.decompress(tensors["examples"].numpy().tobytes()))
    except zlib.error as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    files = tensors["pictures"].split(tensors["lengths"].tolist())
    examples = [
        Example(name, file.numpy().tobytes(), part, tuple(domains), tuple(texts), pair=pair, turn=t)
        for (name, part, domains, texts, pair, t), file in zip(records, files, strict=True)
    ]
    if "parts" in tensors:
        maps = tensors["parts"].split(tensors["part_lengths"].tolist())
        pairs = zip(examples, maps, strict=True)
        examples = [replace(example, parts=file.numpy().tobytes()) for example, file in pairs]
    size = tuple(about["exact_size"]) if about["exact_size"] else None
    backbone = {name: weight.float() for name, weight in under("backbone.", tensors).items()}
    data = Dataset(examples, about["groups"], size, backbone=backbone or None)
    if data.sentences:
        embeddings = tensors["embeddings"].float().numpy()
        data.embeddings.update(zip(data.sentences, embeddings, strict=True))
    return data


def _encode_all(data: Dataset, quality: int) -> list[bytes]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_encode, data, quality), range(len(data))))


def _encode(data: Dataset, quality: int, index: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(data.picture(index)).save(file, "WEBP", quality=quality)
    return file.getvalue()


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
