"""A recipe is a TOML file that holds every setting of a training run."""

import tomllib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from dmit_core.config import PRESETS, NetworkConfig
from dmit_core.schema import build

RECIPES = Path(__file__).parent.parent / "recipes"


@dataclass(frozen=True)
class LossWeights:
    """The defaults are the paper's."""

    reconstruction: float = 10.0
    kl: float = 0.01
    adversarial: float = 1.0
    content_adversarial: float = 1.0
    style_recovery: float = 1.0
    content_recovery: float = 1.0
    attribute: float = 0.0  # with the feature critic only
    # With an editing generator only:
    colour: float = 0.0
    mask_range: float = 0.0
    flow_size: float = 0.0
    flow_roughness: float = 0.0


@dataclass(frozen=True)
class GroupSettings:
    share: float = 1.0  # how often the group is the one that changes
    stay: float = 0.0  # weight of the L1 distance between the translation and its source
    upper_stay: float = 0.0  # added to it above the cheeks


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float
    seed: int = 0

    def __post_init__(self) -> None:
        if self.steps < 1 or self.batch < 2:
            raise ValueError("steps must be 1 or more, and batch 2 or more")


@dataclass(frozen=True, kw_only=True)
class TranslatorRecipe(Schedule):
    network: NetworkConfig
    critic: Literal["paper", "features"] = "paper"
    critic_learning_rate: float = 1e-4
    reconstructed_share: float = 1.0  # of each batch, on the disentangling path
    own_style_share: float = 0.0  # of the translations; the rest are half sampled, half borrowed
    average_steps: int = 100
    losses: LossWeights = LossWeights()
    groups: dict[str, GroupSettings] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ReaderRecipe(Schedule):
    width: int = 24
    shrink: int = 2
    pose_spread: float = 0.06


@dataclass(frozen=True)
class Recipe:
    size: int
    licence: str
    reader: ReaderRecipe | None = None
    translator: TranslatorRecipe | None = None


def load_recipe(name_or_path: str) -> Recipe:
    bundled = {path.stem: path for path in RECIPES.glob("*.toml")}
    path = bundled.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        names = ", ".join(sorted(bundled))
        raise ValueError(f"no recipe {name_or_path!r}: give a TOML file, or one of {names}")
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if (stage := fields.get("translator")) is not None:
            changes = stage.get("network", {})
            stage["network"] = asdict(PRESETS[changes.pop("preset", "paper")]) | changes
        return build(Recipe, fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid recipe: {error}") from error
