"""Opens data by the layout that a recipe names."""

from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Literal

from dmit_core.data.captions import caption_faces, read_captioned
from dmit_core.data.celeba import read_celeba
from dmit_core.data.celebamask import read_celebamask
from dmit_core.data.dataset import Dataset
from dmit_core.data.folders import read_folders, read_pairs
from dmit_core.data.packed import read_pack


@dataclass(frozen=True)
class DataSettings:
    layout: Literal[
        "celeba", "celeba-sentences", "celebamask-hq", "folders", "pairs", "captions"
    ] = "celeba"
    domains: tuple[str, ...] = ()  # names for trainA, trainB, …, or for the halves of a pair
    lighter: str | None = None  # of a pair's domains; without it, they go from left to right
    captions: str | None = None  # a CSV file or a folder of text files, if not in the data
    # A crop's side is drawn from this range, in fractions of the picture's shorter side.
    zoom: tuple[float, ...] = (1.0, 1.0)
    centred: bool = False  # crops keep to the picture's middle square
    hue_share: float = 0.0  # of the pictures get another hue, at random
    haze_share: float = 0.0  # of the pictures to translate are seen through haze

    def __post_init__(self) -> None:
        if len(self.zoom) != 2 or not 0.05 <= self.zoom[0] <= self.zoom[1] <= 2:
            raise ValueError("zoom must be two numbers from 0.05 to 2, the smaller first")


def open_data(path: Path, settings: DataSettings, size: int) -> Dataset:
    """Every partition of a folder or a pack. No picture has been tried yet."""
    if not path.exists():
        raise ValueError(f"{path}: no such folder")
    data = read_pack(path, settings.layout) if path.is_file() else _read_folder(path, settings)
    return data if data.exact_size else replace(data, side=ceil(size / settings.zoom[0]))


def _read_folder(root: Path, settings: DataSettings) -> Dataset:
    match settings.layout:
        case "celeba":
            return read_celeba(root)
        case "celeba-sentences":
            return caption_faces(read_celeba(root))
        case "celebamask-hq":
            return read_celebamask(root)
        case "folders":
            return read_folders(root, settings.domains)
        case "pairs":
            return read_pairs(root, settings.domains, settings.lighter)
        case "captions":
            return read_captioned(root, Path(settings.captions) if settings.captions else None)
