"""What every layout is read into: pictures, each with its domains or its captions."""

import io
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from dmit_core.checkpoint import Tensors

log = logging.getLogger(__name__)

Picture = NDArray[np.uint8]
Partition = Literal["train", "validation", "test"]

HELD_OUT_EVERY = 10  # where the data has no split of its own
KEPT_BYTES = 2 << 30  # of decoded pictures; the rest are decoded whenever they are drawn
MIN_SIDE = 16
NAMED_FAILURES = 50
NOT_PICTURES = {".csv", ".db", ".ini", ".json", ".md", ".txt", ".xmp", ".zip"}


@dataclass(frozen=True)
class Example:
    name: str  # unique in its data set
    file: Path | bytes
    partition: Partition
    domains: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()
    half: int | None = None  # of a side-by-side pair: 0 is the left
    box: tuple[float, ...] | None = None  # x, y, width and height of the subject, in pixels
    pair: str = ""  # examples that share it show one thing or person, in different ways
    turn: float | None = None  # of a head: 0 is frontal, 0.3 three-quarter and 0.4 profile
    # A face's part map as a PNG file, or how the names of its separate masks begin.
    parts: bytes | Path | None = None

    def read(self, side: int | None = None) -> Picture:
        """Upright RGB on white, shrunk until its shorter side is `side`."""
        with Image.open(io.BytesIO(self.file) if isinstance(self.file, bytes) else self.file) as f:
            image = ImageOps.exif_transpose(f)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.crop(self._region(*image.size)).convert("RGB")
        if min(image.size) < MIN_SIDE:
            raise ValueError(f"it is only {image.width}×{image.height}")
        if side and min(image.size) > side:
            image = ImageOps.cover(image, (side, side), Image.Resampling.LANCZOS)
        return np.asarray(image)

    def _region(self, width: int, height: int) -> tuple[float, float, float, float]:
        if self.half is not None:
            if width < 1.2 * height:
                raise ValueError(f"at {width}×{height}, it is not two pictures side by side")
            return self.half * (width // 2), 0, (self.half + 1) * (width // 2), height
        if self.box is None:
            return 0, 0, width, height
        x, y = self.box[0] + self.box[2] / 2, self.box[1] + self.box[3] / 2
        reach = 0.75 * max(self.box[2:])  # the authors' margin around a bird
        return max(0, x - reach), max(0, y - reach), min(width, x + reach), min(height, y + reach)


@dataclass(frozen=True)
class Dataset:
    examples: list[Example]
    groups: dict[str, list[str]]  # empty if the domains are sentences
    exact_size: tuple[int, ...] | None = None  # the width and height that aligned pictures have
    side: int | None = None  # the shorter side that larger pictures are shrunk to
    decoded: dict[str, Picture] = field(default_factory=dict)
    # A pack carries what training would otherwise download.
    embeddings: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    backbone: Tensors | None = None

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def domains(self) -> list[str]:
        return [domain for group in self.groups.values() for domain in group]

    @cached_property
    def labels(self) -> NDArray[np.float32]:
        """(N, domains) of 0 and 1."""
        return np.stack([self.has(domain) for domain in self.domains], axis=1)

    @cached_property
    def sentences(self) -> list[str]:
        return sorted({caption for example in self.examples for caption in example.captions})

    def has(self, domain: str) -> NDArray[np.float32]:
        return np.array([domain in example.domains for example in self.examples], np.float32)

    def picture(self, index: int) -> Picture:
        example = self.examples[index]
        if (picture := self.decoded.get(example.name)) is None:
            picture = example.read(self.side)
        if self.exact_size and picture.shape[1::-1] != self.exact_size:
            raise ValueError("it is not one of the aligned {}×{} faces".format(*self.exact_size))
        return picture

    def partition(self, name: str) -> "Dataset":
        chosen = [example for example in self.examples if example.partition == name]
        if not chosen:
            raise ValueError(f"the data has no pictures in its {name} partition")
        return replace(self, examples=chosen)

    def held_out(self) -> "Dataset":
        validates = any(example.partition == "validation" for example in self.examples)
        return self.partition("validation" if validates else "test")

    def sample(self, count: int) -> "Dataset":
        """At most `count` of the examples, always the same ones."""
        chosen = np.sort(np.random.default_rng(0).permutation(len(self))[:count])
        return replace(self, examples=[self.examples[index] for index in chosen])

    def checked(self) -> "Dataset":
        """Without the pictures that cannot be used, which are named.

        All are tried before the first step, so that a run does not depend on when it meets one.
        """
        good, decoded, room, failures = [], {}, KEPT_BYTES, 0
        with ThreadPoolExecutor() as pool:
            attempts = pool.map(self._attempt, range(len(self)))
            for example, outcome in zip(self.examples, attempts, strict=True):
                if isinstance(outcome, str):
                    if (failures := failures + 1) <= NAMED_FAILURES:
                        where = example.file if isinstance(example.file, Path) else example.name
                        log.warning("skipping %s: %s", where, outcome)
                    continue
                good.append(example)
                if (room := room - outcome.nbytes) > 0:
                    decoded[example.name] = outcome
        if failures > NAMED_FAILURES:
            log.warning("skipping %d more pictures", failures - NAMED_FAILURES)
        if not good:
            raise ValueError("none of the pictures can be used")
        return replace(self, examples=good, decoded=decoded)

    def _attempt(self, index: int) -> Picture | str:
        try:
            return self.picture(index)
        except UnidentifiedImageError:
            return "it is not a picture in a format that Pillow reads"
        except Exception as error:  # a damaged file can make a decoder raise anything
            return getattr(error, "strerror", None) or str(error)


def visible(paths: Iterable[Path], root: Path) -> list[Path]:
    """Sorted, and without what operating systems and archivers leave behind."""
    litter = (".", "__MACOSX")
    return sorted(
        p for p in paths if not any(part.startswith(litter) for part in p.relative_to(root).parts)
    )


def pictures_under(folder: Path) -> list[Path]:
    files = visible(folder.rglob("*"), folder)
    return [file for file in files if not file.is_dir() and file.suffix.lower() not in NOT_PICTURES]


def partition_by_position(position: int) -> Partition:
    return "test" if position % HELD_OUT_EVERY == HELD_OUT_EVERY - 1 else "train"


PARTITION_NAMES: dict[str, Partition] = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}
