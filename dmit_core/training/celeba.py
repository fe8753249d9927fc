"""CelebA in its official layout: img_align_celeba/ and the two list files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dmit_core.faces import FACE_DOMAINS

PARTITIONS = {"train": "0", "validation": "1", "test": "2"}
PICTURE_SIZE = (178, 218)
CROP_SIDE = 178

# The column behind each domain, and whether the domain is that column's opposite.
COLUMNS = {
    "smile": ("Smiling", False),
    "no-smile": ("Smiling", True),
    "black-hair": ("Black_Hair", False),
    "blond-hair": ("Blond_Hair", False),
    "brown-hair": ("Brown_Hair", False),
    "gray-hair": ("Gray_Hair", False),
    "male": ("Male", False),
    "female": ("Male", True),
    "young": ("Young", False),
    "old": ("Young", True),
    "bangs": ("Bangs", False),
    "no-bangs": ("Bangs", True),
    "open-mouth": ("Mouth_Slightly_Open", False),
}


@dataclass(frozen=True)
class LabelledFaces:
    paths: list[Path]
    labels: NDArray[np.float32]  # (N, 12) of 0 and 1, in the order of FACE_DOMAINS
    open_mouth: NDArray[np.float32]  # (N,)

    def picture(self, index: int) -> NDArray[np.uint8]:
        with Image.open(self.paths[index]) as picture:
            if picture.size != PICTURE_SIZE:
                raise ValueError(f"{self.paths[index]} is not one of the aligned 178×218 faces")
            return np.asarray(picture.convert("RGB"))


def read_celeba(root: Path, partition: str) -> LabelledFaces:
    chosen = _read_partition(root / "list_eval_partition.txt", PARTITIONS[partition])
    labels = _read_labels(root / "list_attr_celeba.txt")
    if not chosen:
        raise ValueError(f"{root} has no pictures in its {partition} partition")
    for name in chosen:
        if name not in labels:
            raise ValueError(f"list_attr_celeba.txt has no labels for {name}")
    table = np.array([labels[name] for name in chosen], dtype=np.float32)
    paths = [root / "img_align_celeba" / name for name in chosen]
    return LabelledFaces(paths, table[:, :-1].copy(), table[:, -1])


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text") from error
    return [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]


def _read_partition(path: Path, wanted: str) -> list[str]:
    rows = _rows(path)
    for number, cells in rows:
        if len(cells) != 2 or cells[1] not in PARTITIONS.values():
            raise ValueError(f"{path}, line {number}: expected a file name, then 0, 1 or 2")
    return [name for _, (name, partition) in rows if partition == wanted]


def _read_labels(path: Path) -> dict[str, list[bool]]:
    rows = _rows(path)  # a count, the column names, then one row a picture
    header = [name.lower() for name in rows[1][1]] if len(rows) > 1 else []
    sources = []
    for column, opposite in map(COLUMNS.__getitem__, [*FACE_DOMAINS, "open-mouth"]):
        if column.lower() not in header:
            raise ValueError(f"{path}: the second line does not name the column {column}")
        sources.append((header.index(column.lower()), opposite))
    labels = {}
    for number, (name, *values) in rows[2:]:
        if len(values) != len(header) or not {"1", "-1", "0"}.issuperset(values):
            raise ValueError(
                f"{path}, line {number}: expected a file name, then {len(header)} of 1 or -1"
            )
        labels[name] = [(values[index] == "1") != opposite for index, opposite in sources]
    return labels
