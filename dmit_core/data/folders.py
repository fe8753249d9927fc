"""A folder for each domain, and pix2pix's side-by-side pairs."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmit_core.data.dataset import (
    PARTITION_NAMES,
    Dataset,
    Example,
    Partition,
    partition_by_position,
    pictures_under,
    visible,
)
from dmit_core.domains import GROUP, check_domain_names

log = logging.getLogger(__name__)

# train, trainA and train_summer, but not trains.
SPLIT_FOLDER = re.compile(rf"((?i:{'|'.join(PARTITION_NAMES)}))(?:[-_ ](.+)|([A-Z]))?")
COMPARED_PAIRS = 32


def read_folders(root: Path, names: Sequence[str]) -> Dataset:
    """`names` are for trainA, trainB and so on, or choose among folders that have names."""
    found = list(_domain_folders(root))
    if any(partition == "train" for _, partition, _ in found):
        found = [entry for entry in found if entry[1]]
    labels = sorted({label for label, partition, _ in found if partition in ("train", None)})
    if len(labels) < 2:
        raise ValueError(f"{root} needs a folder for each of two domains or more: trainA, trainB")
    if not names or set(names) <= set(labels):
        named = {label: label for label in names or labels}
    elif len(names) == len(labels) and all(len(label) == 1 for label in labels):
        named = dict(zip(labels, names, strict=True))
    else:
        raise ValueError(f"{root} has the domains {', '.join(labels)}, not {', '.join(names)}")
    check_domain_names(list(named.values()))
    split = any(partition in ("validation", "test") for _, partition, _ in found)
    examples = [
        Example(name, file, partition, (named[label],))
        for label, given, folder in found
        if label in named
        for name, file, partition in _files(root, folder, (given or "train") if split else None)
    ]
    return Dataset(examples, {GROUP: list(named.values())})


def read_pairs(root: Path, names: Sequence[str], lighter: str | None) -> Dataset:
    """`names` go from left to right, unless `lighter` says which is the lighter half."""
    names = list(names or "AB")
    check_domain_names(names)
    if len(names) != 2 or lighter not in (None, *names):
        raise ValueError("pairs need two domain names, and `lighter` must be one of them")
    splits = [(PARTITION_NAMES.get(f.name.lower()), f) for f in _folders(root)]
    splits = [(partition, folder) for partition, folder in splits if partition]
    folders = splits if len(splits) > 1 else [(None, root)]
    halves = [
        Example(f"{name}-{side}", file, partition, half=half, pair=name)
        for given, folder in folders
        for name, file, partition in _files(root, folder, given)
        for half, side in enumerate(("left", "right"))
    ]
    if not halves:
        raise ValueError(f"{root} has no pictures")
    sides = names[::-1] if lighter and names[_lighter_half(halves)] != lighter else names
    log.info("taking the left half of each pair as %s, and the right as %s", *sides)
    examples = [replace(half, domains=(sides[half.half or 0],)) for half in halves]
    return Dataset(examples, {GROUP: names})


def _lighter_half(halves: list[Example]) -> int:
    """Copies of one data set differ in which side has the drawing."""
    few = Dataset(halves[: 2 * COMPARED_PAIRS], {}).checked()
    levels = np.array([few.picture(index).mean() for index in range(len(few))])
    return int(np.argmax(np.bincount([half.half or 0 for half in few.examples], levels)))


def _folders(root: Path) -> list[Path]:
    return [path for path in visible(root.iterdir(), root) if path.is_dir()]


def _domain_folders(root: Path) -> Iterator[tuple[str, Partition | None, Path]]:
    for folder in _folders(root):
        if not (match := SPLIT_FOLDER.fullmatch(folder.name)):
            yield folder.name, None, folder
        elif label := match[2] or match[3]:
            yield label, PARTITION_NAMES[match[1].lower()], folder
        else:
            yield from ((f.name, PARTITION_NAMES[match[1].lower()], f) for f in _folders(folder))


def _files(
    root: Path, folder: Path, partition: Partition | None
) -> Iterator[tuple[str, Path, Partition]]:
    for position, file in enumerate(pictures_under(folder)):
        yield file.relative_to(root).as_posix(), file, partition or partition_by_position(position)
