"""CelebA: img_align_celeba/ and the two lists, as published or as their common CSV copies."""

import math
from pathlib import Path

from dmit_core.data.dataset import Dataset, Example, Partition
from dmit_core.data.tables import Row, read_rows
from dmit_core.faces import FACE_GROUPS

PARTITIONS: dict[str, Partition] = {"0": "train", "1": "validation", "2": "test"}
PICTURE_SIZE = (178, 218)
CROP_SIDE = 178
LANDMARKS_LIST = "list_landmarks_align_celeba"
OPEN_MOUTH = "open-mouth"
VALUES = {"1": True, "1.0": True, "true": True} | dict.fromkeys(
    ("-1", "-1.0", "0", "0.0", "false"), False
)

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
    OPEN_MOUTH: ("Mouth_Slightly_Open", False),
}


def read_celeba(root: Path) -> Dataset:
    labels_file = _find_list(root, "list_attr_celeba")
    labels, folder = read_labels(labels_file, COLUMNS), root / "img_align_celeba"
    if (folder / folder.name).is_dir():  # as the CSV copies unpack
        folder /= folder.name
    rows = read_rows(_find_list(root, "list_eval_partition"))
    turns = _read_turns(root)
    examples: dict[str, Example] = {}
    for row in rows[rows[0].column("partition") is not None :]:
        if len(row.cells) != 2 or row.cells[1] not in PARTITIONS:
            raise row.refuse("expected a file name, then 0, 1 or 2")
        name, partition = row.cells
        if name not in labels:
            raise row.refuse(f"{labels_file.name} has no labels for {name}")
        if name in examples:
            raise row.refuse(f"{name} is listed twice")
        examples[name] = Example(
            name, folder / name, PARTITIONS[partition], labels[name], turn=turns.get(name)
        )
    return Dataset(list(examples.values()), FACE_GROUPS, exact_size=PICTURE_SIZE)


def _copies(root: Path, stem: str) -> list[Path]:
    return [path for path in (root / f"{stem}.txt", root / f"{stem}.csv") if path.is_file()]


def _find_list(root: Path, stem: str) -> Path:
    if not (paths := _copies(root, stem)):
        raise ValueError(f"{root} is not CelebA: it has no {stem}.txt or {stem}.csv")
    return paths[0]


def _read_headed(path: Path) -> list[Row]:
    """The header, then a row for each picture."""
    header, *rows = read_rows(path)
    if rows and "".join(header.cells).isdigit():  # the count of pictures
        header, *rows = rows
    if path.suffix.lower() == ".txt" and header.column("image_id") is None:
        header = Row(path, header.line, ["image_id", *header.cells])
    return [header, *rows]


def _read_turns(root: Path) -> dict[str, float]:
    """How far the nose lies off the line from between the eyes to the mouth, in its lengths."""
    paths, turns = _copies(root, LANDMARKS_LIST), {}
    for row in _read_headed(paths[0])[1:] if paths else []:
        try:
            pairs = zip(row.cells[1::2], row.cells[2::2], strict=True)
            left, right, nose, first, second = (complex(float(x), float(y)) for x, y in pairs)
            turn = abs(((2 * nose - left - right) / (first + second - left - right)).imag)
        except (ValueError, ZeroDivisionError):
            turn = math.nan
        if not math.isfinite(turn):
            raise row.refuse("expected a file name, then x and y of a face's five landmarks")
        turns[row.cells[0]] = round(turn, 4)
    return turns


def read_labels(path: Path, wanted: dict[str, tuple[str, bool]]) -> dict[str, tuple[str, ...]]:
    header, *rows = _read_headed(path)
    columns = {column: header.required_column(column) for column, _ in wanted.values()}
    names, labels = header.column("image_id") or 0, {}
    for row in rows:
        if len(row.cells) != len(header.cells):
            raise row.refuse(f"expected a file name and {len(header.cells) - 1} labels")
        for column, index in columns.items():
            if row.cells[index].lower() not in VALUES:
                raise row.refuse(f"{column} must be 1, -1 or 0, not {row.cells[index]!r}")
        if (name := row.cells[names]) in labels:
            raise row.refuse(f"{name} is labelled twice")
        labels[name] = tuple(
            domain
            for domain, (column, opposite) in wanted.items()
            if VALUES[row.cells[columns[column]].lower()] != opposite
        )
    return labels
