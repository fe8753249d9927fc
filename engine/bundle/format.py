"""The bundle: a folder with a manifest, the ONNX graphs and the weights that they share."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dmit_core.config import FrameRule
from dmit_core.faces import View
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from engine.bundle.tasks import DMIT_TASKS, RETOUCH_TASKS, Task
from engine.errors import BundleError, UsageError, one_line
from engine.support.cache import sha256_of

FORMAT_VERSION = 2  # format 1 is the same without `retouch`, `recognition` and `interprets`
MANIFEST_FILE, WEIGHTS_FILE = "manifest.json", "weights.safetensors"
RANGES_FILE = "int8.json"
BUNDLED_MODELS = Path(__file__).parents[1] / "models"
SAMPLE = Path(__file__).parents[1] / "sample.jpg"

MAX_DIMENSION = 4096
INT8_PSNR, INT8_ACCURACY = 38.0, 0.01  # what `auto` asks of INT8

# Calibration ranges: for each INT8 convolution, the lowest and highest input in each channel.
Ranges = dict[str, list[list[float]]]


@dataclass(frozen=True)
class FaceLayout:
    """Where the model expects a face, in fractions of its crop's side."""

    landmarks: list[list[float]]  # five of (x, y)
    box: list[float]  # x, y, width, height
    reader: dict[str, int]  # the config of the network that reads the crop

    def __post_init__(self) -> None:
        if [len(point) for point in self.landmarks] != [2] * 5 or len(self.box) != 4:
            raise ValueError("a face has five landmarks of two numbers, and a box of four")


@dataclass(frozen=True)
class RetouchLayout:
    """What a face model's retouching graphs see, and what they do in the generator's place."""

    views: dict[str, View]  # by graph
    groups: dict[str, str]  # the graph that edits each of these groups
    detail_from: float  # the side of a face's crop, in the picture's pixels, that needs `detail`

    def __post_init__(self) -> None:
        if self.views.keys() != {"dye", "expression", "clip_expression", "detail"}:
            raise ValueError("retouching needs a view for each of its graphs but bounds")
        if sorted(self.groups.values()) != ["dye", "expression"]:
            raise ValueError("retouching needs one group for dye, and one for expression")


@dataclass(frozen=True)
class Recognition:
    """What the recogniser sees, and the cosines between its embeddings that mean one person."""

    view: View
    likely: float  # for a photo from another day
    sure: float  # for faces in one clip or one place, where strangers share the light and the lens

    def __post_init__(self) -> None:
        if not 0 < self.likely <= self.sure < 1:
            raise ValueError("recognition needs likely and sure between 0 and 1, in that order")


@dataclass(frozen=True)
class Int8Check:
    """INT8 against FP32, on pictures that were kept out of calibration."""

    pictures: int
    psnr: float
    accuracy_change: float | None  # in the chance that a face model's reader sees the edit
    weight_bits: int = 8

    def passes(self, weight_bits: int) -> bool:
        """A bit less than was measured can cost up to 6 dB."""
        psnr = self.psnr - 6 * max(self.weight_bits - weight_bits, 0)
        return psnr >= INT8_PSNR and abs(self.accuracy_change or 0) <= INT8_ACCURACY


@dataclass(frozen=True)
class Manifest:
    groups: dict[str, list[str]]  # in the order of the domain vector; empty if it has no names
    domain_dim: int
    style_dim: int
    size: int  # the side of the pictures that it was trained on
    size_multiple: int
    min_size: int
    edits: bool  # gives a mask and a flow too; told the present domain, or zeros with no reader
    face: FaceLayout | None
    licence: str
    network: dict[str, Any]
    frame: FrameRule | None = None
    text: TextEncoding | None = None
    int8: Int8Check | None = None
    caveats: dict[str, str] = field(default_factory=dict)  # of the domains that work badly
    retouch: RetouchLayout | None = None
    recognition: Recognition | None = None
    interprets: bool = False  # has an interpreter, which finds its domains in a sentence

    def __post_init__(self) -> None:
        for name in ("domain_dim", "style_dim", "size", "size_multiple", "min_size"):
            if not 1 <= getattr(self, name) <= MAX_DIMENSION:
                raise ValueError(f"{name} must be from 1 to {MAX_DIMENSION}")
        if (self.groups or self.face) and len(self.domains) != self.domain_dim:
            raise ValueError(f"{len(self.domains)} domain names for {self.domain_dim} domains")
        if len(set(self.domains)) != len(self.domains):
            raise ValueError("a domain is named twice")
        if unknown := self.caveats.keys() - set(self.domains):
            raise ValueError(f"there is a caveat on {min(unknown)!r}, which is not a domain")
        if self.retouch and not (self.face and self.retouch.groups.keys() <= self.groups.keys()):
            raise ValueError("retouching needs a face model that has its groups")
        if (self.recognition or self.interprets) and not self.face:
            raise ValueError("a recogniser or an interpreter needs a face model")
        if self.text and len(self.text.projection) != self.domain_dim:
            raise ValueError(f"the text projection does not give {self.domain_dim} numbers")

    @property
    def domains(self) -> list[str]:
        return [domain for group in self.groups.values() for domain in group]

    @property
    def tasks(self) -> list[Task]:
        reading = [Task.READ] * bool(self.face) + [Task.RECOGNISE] * bool(self.recognition)
        return [*reading, *DMIT_TASKS, *(RETOUCH_TASKS if self.retouch else ())]

    def usual_size(self, task: Task) -> tuple[int, int]:
        """The width and height of the task's image. Only `DMIT_TASKS` take any other."""
        if task is Task.RECOGNISE and self.recognition:
            return self.recognition.view.size
        view = self.retouch and self.retouch.views.get(task.name.lower())
        return view.size if view else (self.size, self.size)

    @property
    def files(self) -> list[str]:
        graphs = ["content_encoder", "style_encoder", "generator"] + ["reader"] * bool(self.face)
        graphs += [task.name.lower() for task in RETOUCH_TASKS if self.retouch]
        graphs += ["recogniser"] * bool(self.recognition) + ["interpreter"] * self.interprets
        ranges = [RANGES_FILE] if self.int8 else []
        return [WEIGHTS_FILE, *(f"{graph}.onnx" for graph in graphs), *ranges]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    ranges: Ranges = field(default_factory=dict)
    identity: str | None = None  # of its contents; with none, nothing made from it is cached


def bundled_models() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED_MODELS.glob(f"*/{MANIFEST_FILE}"))


def open_bundle(model: str | Path) -> Bundle:
    """Open a bundled model by its name, or any bundle by its folder, and verify every file."""
    folder = BUNDLED_MODELS / model if model in bundled_models() else Path(model)
    if not folder.is_dir():
        names = ", ".join(bundled_models())
        raise UsageError(f"no model {str(model)!r}: give a bundle's folder, or one of {names}")
    name = MANIFEST_FILE
    try:
        identity, fields = sha256_of(folder / name), json.loads((folder / name).read_bytes())
        if (version := fields.pop("format_version", None)) not in (1, FORMAT_VERSION):
            raise BundleError(
                f"bundle {folder} has format {version!r}; this release reads 1 and {FORMAT_VERSION}"
            )
        checksums = fields.pop("sha256", {})
        manifest = build(Manifest, fields)
        for name in manifest.files:
            if sha256_of(folder / name) != checksums.get(name):
                raise ValueError("its checksum is not the manifest's")
        ranges = json.loads((folder / RANGES_FILE).read_bytes()) if manifest.int8 else {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise BundleError(f"bundle {folder} is damaged: {name}: {one_line(error)}") from error
    return Bundle(folder, manifest, ranges, identity)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    checksums = {name: sha256_of(folder / name) for name in manifest.files}
    fields = {"format_version": FORMAT_VERSION, **asdict(manifest), "sha256": checksums}
    (folder / MANIFEST_FILE).write_text(json.dumps(fields, indent=1) + "\n", "utf-8")
