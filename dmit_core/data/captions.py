"""Pictures with captions: CUB's layout, a CSV file, or sentences made from CelebA's labels."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from dmit_core.data.dataset import (
    PARTITION_NAMES,
    Dataset,
    Example,
    Partition,
    partition_by_position,
    pictures_under,
)
from dmit_core.data.tables import Row, read_rows, read_text

log = logging.getLogger(__name__)

CAPTION_PLACES = ("captions.csv", "text_c10", "text")
FILE_COLUMNS = ("file", "file_name", "filename", "image", "path")
CAPTION_COLUMNS = ("caption", "text", "sentence")


def read_captioned(root: Path, captions: Path | None) -> Dataset:
    captions = captions or next((root / n for n in CAPTION_PLACES if (root / n).exists()), None)
    if captions is None:
        raise ValueError(f"{root} has no {', '.join(CAPTION_PLACES)}: give --captions")
    if (root / "CUB_200_2011").is_dir():
        root /= "CUB_200_2011"
    images = root / "images" if (root / "images").is_dir() else root
    if captions.is_dir():
        found, partitions = _read_text_files(images, captions), dict[Path, Partition]()
    else:
        found, partitions = _read_table(captions, images, root)
    if not found:
        raise ValueError(f"{captions} has no caption for any picture in {images}")
    for file, (trains,) in _read_cub_list(root, "train_test_split.txt", 1).items():
        partitions.setdefault(file, "train" if trains else "test")
    boxes = _read_cub_list(root, "bounding_boxes.txt", 4)
    examples = [
        Example(
            (file.relative_to(root) if file.is_relative_to(root) else file).as_posix(),
            file,
            partitions.get(file, "train") if partitions else partition_by_position(position),
            captions=tuple(found[file]),
            box=boxes.get(file),
        )
        for position, file in enumerate(sorted(found))
    ]
    return Dataset(examples, {})


def _read_text_files(images: Path, folder: Path) -> dict[Path, list[str]]:
    found = {}
    for file in pictures_under(images):
        path = folder / file.relative_to(images).with_suffix(".txt")
        lines = read_text(path).splitlines() if path.is_file() else []
        if sentences := [line.strip() for line in lines if line.strip()]:
            found[file] = sentences
        else:
            log.warning("skipping %s: %s has no caption for it", file, folder)
    return found


def _read_table(
    path: Path, images: Path, root: Path
) -> tuple[dict[Path, list[str]], dict[Path, Partition]]:
    """A row that names a folder captions every picture in it."""
    header, *rows = read_rows(path)
    names, texts = header.required_column(*FILE_COLUMNS), header.required_column(*CAPTION_COLUMNS)
    splits = header.column("split", "partition")
    found, partitions = defaultdict[Path, list[str]](list), dict[Path, Partition]()
    for row in rows:
        if len(row.cells) != len(header.cells):
            raise row.refuse(
                f"expected {len(header.cells)} cells, not {len(row.cells)}:"
                " a caption with a comma needs quotes"
            )
        name, caption = row.cells[names].replace("\\", "/"), " ".join(row.cells[texts].split())
        if not name or not caption:
            raise row.refuse("expected a file name and a caption")
        place = root / name if (root / name).exists() else images / name
        for file in pictures_under(place) if place.is_dir() else [place]:
            found[file].append(caption)
            if splits is not None:
                if (partition := PARTITION_NAMES.get(row.cells[splits].lower())) is None:
                    raise row.refuse("the split must be train, validation or test")
                if partitions.setdefault(file, partition) != partition:
                    raise row.refuse(f"{name} is in two splits")
    return found, partitions


def _read_cub_list(root: Path, name: str, count: int) -> dict[Path, tuple[float, ...]]:
    """The `count` numbers of each picture, from a list that goes by the numbers in images.txt."""
    if not (root / name).is_file():
        return {}
    files = {row.cells[0]: " ".join(row.cells[1:]) for row in read_rows(root / "images.txt")}

    def entry(row: Row) -> tuple[Path, tuple[float, ...]]:
        try:
            if len(row.cells) == 1 + count:
                return root / "images" / files[row.cells[0]], tuple(map(float, row.cells[1:]))
        except (KeyError, ValueError):
            pass
        raise row.refuse(f"expected a picture's number from images.txt, then {count} more")

    return dict(map(entry, read_rows(root / name)))


def caption_faces(faces: Dataset) -> Dataset:
    """CelebA with each face's labels told in sentences, in place of the labels."""
    examples = [replace(face, captions=describe_face(face.domains)) for face in faces.examples]
    return replace(faces, examples=examples, groups={})


@cache
def describe_face(domains: tuple[str, ...]) -> tuple[str, ...]:
    person, pronoun = ("man", "he") if "male" in domains else ("woman", "she")
    age, aged = ("young", "youthful") if "young" in domains else ("older", "middle-aged")
    colours = [name.removesuffix("-hair") for name in domains if name.endswith("-hair")]
    hair = f"{colours[0]} hair" if colours else "hair"
    hair += " and bangs" if "bangs" in domains else ""
    having = "" if hair == "hair" else f" with {hair}"
    # Sentence encoders all but ignore "not", so a straight face gets words of its own.
    look, mood = ("smiling", "happy") if "smile" in domains else ("serious", "stern")
    return (
        f"a {look} {age} {person}{having}",
        f"this {aged} {person}{having} looks {mood}",
        f"a photo of a {look} {person}{having}, who is {age}",
        f"{pronoun} is {age} and {look}" + having.replace(" with", ", and has"),
        f"portrait of a {mood}, {aged} {person}{having}",
    )
