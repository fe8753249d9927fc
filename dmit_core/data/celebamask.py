"""CelebAMask-HQ as published: large aligned faces, their labels, and a mask for each part."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dmit_core.data.celeba import COLUMNS, read_labels
from dmit_core.data.dataset import Dataset, Example, Partition, Picture
from dmit_core.data.tables import read_rows
from dmit_core.faces import FACE_GROUPS, PARTS

LABELS, MAPPING = "CelebAMask-HQ-attribute-anno.txt", "CelebA-HQ-to-CelebA-mapping.txt"
IDENTITIES = "identity_CelebA.txt"  # from CelebA itself; only the recogniser needs it
LAST_TRAINING, LAST_VALIDATION = 162_770, 182_637  # CelebA's own split, by its files' numbers
MASKS_A_FOLDER = 2000
# A picture's left edge, top edge and side, in sides of the face model's crop.
FRAME = 0.065, 0.1, 0.87
TRAITS = {
    "bald": ("Bald", False),
    "beard": ("No_Beard", True),
    "glasses": ("Eyeglasses", False),
    "hat": ("Wearing_Hat", False),
}
# The published masks overlap. Each of these is drawn over those before it.
MASKS = {
    "neck": "neck",
    "skin": "skin",
    "l_ear": "ears",
    "r_ear": "ears",
    "nose": "nose",
    "l_brow": "brows",
    "r_brow": "brows",
    "l_eye": "eyes",
    "r_eye": "eyes",
    "mouth": "mouth",
    "u_lip": "upper-lip",
    "l_lip": "lower-lip",
    "hair": "hair",
    "eye_g": "glasses",
    "hat": "hat",
}


def read_celebamask(root: Path) -> Dataset:
    for name in (LABELS, MAPPING):
        if not (root / name).is_file():
            raise ValueError(f"{root} is not CelebAMask-HQ: it has no {name}")
    labels, examples = read_labels(root / LABELS, COLUMNS | TRAITS), []
    people = _read_people(root / IDENTITIES) if (root / IDENTITIES).is_file() else {}
    for row in read_rows(root / MAPPING)[1:]:
        if len(row.cells) != 3 or not (row.cells[0].isdecimal() and row.cells[1].isdecimal()):
            raise row.refuse("expected a picture's number, its index in CelebA and its file there")
        number, original = int(row.cells[0]), int(row.cells[1]) + 1
        if (name := f"{number}.jpg") not in labels:
            raise row.refuse(f"{LABELS} has no labels for {name}")
        partition: Partition = "train" if original <= LAST_TRAINING else "validation"
        partition = partition if original <= LAST_VALIDATION else "test"
        masks = root / "CelebAMask-HQ-mask-anno" / str(number // MASKS_A_FOLDER) / f"{number:05}"
        file, person = root / "CelebA-HQ-img" / name, people.get(row.cells[2], "")
        examples.append(Example(name, file, partition, labels[name], pair=person, parts=masks))
    return Dataset(examples, FACE_GROUPS)


def _read_people(path: Path) -> dict[str, str]:
    people = {}
    for row in read_rows(path):
        if len(row.cells) != 2 or not row.cells[1].isdecimal():
            raise row.refuse("expected a file of CelebA, then its person's number")
        people[row.cells[0]] = str(int(row.cells[1]))
    return people


def merge_masks(data: Dataset) -> Dataset:
    """With each face's masks read once and joined into a part map."""
    return replace(data, examples=[replace(e, parts=_merged(e)) for e in data.examples])


def part_map(example: Example) -> Picture:
    return np.asarray(cv2.imdecode(np.frombuffer(_merged(example), np.uint8), cv2.IMREAD_GRAYSCALE))


def _merged(example: Example) -> bytes:
    if isinstance(start := example.parts, bytes):
        return start
    assert start
    files = {path: part for n, part in MASKS.items() if (path := Path(f"{start}_{n}.png")).exists()}
    if not files:
        raise ValueError(f"{example.name} has no masks: expected {start}_skin.png")
    masks = [np.asarray(Image.open(path).convert("L")) > 127 for path in files]
    merged = np.zeros(masks[0].shape, np.uint8)
    for mask, part in zip(masks, files.values(), strict=True):
        merged[mask] = PARTS.index(part)
    return cv2.imencode(".png", merged)[1].tobytes()
