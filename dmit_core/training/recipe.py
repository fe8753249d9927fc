"""A recipe is a TOML file that holds every setting of a training run."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, Literal

from dmit_core.config import PRESETS, FrameRule, NetworkConfig
from dmit_core.data.layouts import DataSettings
from dmit_core.schema import build

RECIPES = Path(__file__).parent.parent / "recipes"
STAGES = "reader", "translator", "parser", "lips", "mouth", "recogniser", "interpreter"


@dataclass(frozen=True)
class LossWeights:
    """The defaults are the paper's. A term whose weight is 0 is not computed."""

    reconstruction: float = 10.0
    kl: float = 0.01
    adversarial: float = 1.0
    content_adversarial: float = 1.0
    style_recovery: float = 1.0
    content_recovery: float = 1.0
    cycle: float = 0.0  # 10 in the authors' code
    diversity: float = 0.0  # 0.05 in the authors' code
    variety: float = 0.0  # two styles should differ; under 1, only where `stay` is paid anyway
    detail: float = 0.0  # L1 between the fine detail of a translation and of its source
    smoothness: float = 0.0  # the same for coarser detail, where the source has none: a clear sky
    anchor: float = 0.0  # L1 to what the model gave before fine-tuning; it freezes Es
    paired: float = 0.0  # L1 to the right answer, where there is one
    tint: float = 0.0  # the same for hue alone, which is a small part of that distance
    background: float = 0.0  # what is white in the right answer is white in every style
    style_colour: float = 0.0  # ties the style to the colour of a subject on white
    # With the feature critic only:
    attribute: float = 0.0
    paired_features: float = 0.0
    # With the feature critic on faces only:
    mouth: float = 0.0  # these three are adversarial, each on one part as a whole
    face: float = 0.0
    head: float = 0.0
    # With an editing generator only:
    colour: float = 0.0
    mask_range: float = 0.0
    flow_size: float = 0.0
    flow_roughness: float = 0.0

    def __post_init__(self) -> None:
        if negative := [name for name, weight in asdict(self).items() if weight < 0]:
            raise ValueError(f"the weight of {negative[0]} cannot be below 0")


@dataclass(frozen=True)
class GroupSettings:
    share: float = 1.0  # how often the group is the one that changes
    stay: float = 0.0  # weight of the L1 distance between the translation and its source
    upper_stay: float = 0.0  # added to it above a face's cheeks
    inner_stay: float = 0.0  # added from a face's eyes to its chin
    outer_stay: float = 0.0  # added outside a face


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch: int  # in each process
    learning_rate: float
    seed: int = 0

    def __post_init__(self) -> None:
        if self.steps < 0 or self.seed < 0 or self.batch < 2:
            raise ValueError("steps and seed must be 0 or more, and batch 2 or more")


@dataclass(frozen=True, kw_only=True)
class TranslatorRecipe(Schedule):
    network: NetworkConfig
    critic: Literal["paper", "features"] = "paper"
    critic_learning_rate: float = 1e-4
    critic_head_start: int = 0  # steps in which only the critics learn, as fine-tuning needs
    critic_shift: int = 0  # the most pixels that the critic's view of a picture is moved by
    classifier_decay: float = 0.0  # weight decay, so that a long run cannot learn labels by heart
    typical: float = 0.0  # how strongly the plainest pictures of a folder are preferred as examples
    reconstructed_share: float = 1.0  # of each batch, on the disentangling path
    translations: int = 1  # of each picture; the paper makes one in each kind of style
    own_style_share: float = 0.0  # of the translations
    sampled_share: float = 0.5  # of the rest; the others borrow a style
    # From a picture in the target domain, or from the one before in the batch, as it is.
    borrow: Literal["target", "neighbour"] = "target"
    within_share: float = 0.0  # of the translations in a new style stay in their domain
    warp: bool = True  # whether an editing generator may move pixels
    average_steps: int = 100
    losses: LossWeights = LossWeights()
    groups: dict[str, GroupSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("reconstructed_share", "own_style_share", "sampled_share", "within_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1")
        if min(self.critic_shift, self.classifier_decay, self.typical) < 0:
            raise ValueError("critic_shift, classifier_decay and typical cannot be below 0")
        if self.translations < 1 or self.average_steps < 1:
            raise ValueError("translations and average_steps must be 1 or more")
        if self.critic == "paper" and not self.borrowed + self.own:
            raise ValueError("the paper's critic needs translations in a picture's style too")

    # A step's translations come in this order: in sampled, in borrowed and in own styles.
    @property
    def sampled(self) -> int:
        return max(1, ceil((self.batch * self.translations - self.own) * self.sampled_share))

    @property
    def borrowed(self) -> int:
        return self.batch * self.translations - self.own - self.sampled

    @property
    def own(self) -> int:
        count = self.batch * self.translations
        return min(round(count * self.own_style_share), count - 1)


@dataclass(frozen=True, kw_only=True)
class ReaderRecipe(Schedule):
    width: int = 24
    shrink: int = 2
    pose_spread: float = 0.06


@dataclass(frozen=True)
class Recipe:
    size: int
    licence: str = "Not stated: the terms of its training data apply."
    data: DataSettings = field(default_factory=DataSettings)
    frame: FrameRule | None = None  # for a model with no reader; by default, at `size`
    reader: ReaderRecipe | None = None
    translator: TranslatorRecipe | None = None
    # The stages of a face model's retouching networks.
    parser: Schedule | None = None
    lips: Schedule | None = None
    mouth: Schedule | None = None
    # Those of the networks that direct its edits: at a person, and by a sentence.
    recogniser: Schedule | None = None
    interpreter: Schedule | None = None

    def __post_init__(self) -> None:
        if self.reader and self.data.layout != "celeba":
            raise ValueError("a reader needs the celeba layout")
        if self.data.layout != "celebamask-hq" and (self.needs_masks or self.recogniser):
            raise ValueError("parser, lips, mouth and recogniser need the celebamask-hq layout")
        if not any(getattr(self, stage) for stage in STAGES):
            raise ValueError(f"it has no stage: give one of {', '.join(STAGES)}")
        least = self.translator.network.min_size if self.translator else 32
        if self.translator and self.translator.losses.content_adversarial:
            network = self.translator.network  # Dc halves the content in its stem and each block
            least = max(least, network.size_multiple << (network.content_critic_blocks + 1))
        if self.size % 16 or self.size < least:
            raise ValueError(f"size must be a multiple of 16, and {least} or more")

    @property
    def needs_masks(self) -> bool:
        return bool(self.parser or self.lips or self.mouth)


def load_recipe(name_or_path: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """`changes` are keyed as `translator.losses.kl` is."""
    bundled = {path.stem: path for path in RECIPES.glob("*.toml")}
    path = bundled.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        names = ", ".join(sorted(bundled))
        raise ValueError(f"no recipe {name_or_path!r}: give a TOML file, or one of {names}")
    try:
        fields = _read_fields(path, bundled)
        for key, value in (changes or {}).items():
            for name in reversed(key.split(".")):
                value = {name: value}
            fields = _merged(fields, value)
        if (stage := fields.get("translator")) is not None:
            network = stage.get("network", {})
            if (preset := network.pop("preset", "paper")) not in PRESETS:
                raise ValueError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
            stage["network"] = asdict(PRESETS[preset]) | network
        return build(Recipe, fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        subject = f"{path}, with the settings given," if changes else path
        raise ValueError(f"{subject} is not a valid recipe: {error}") from error


def _read_fields(path: Path, bundled: dict[str, Path]) -> dict[str, Any]:
    fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if captions := fields.get("data", {}).get("captions"):
        fields["data"]["captions"] = str(path.parent / captions)
    if (base := fields.pop("base", None)) is None:
        return fields
    if base not in bundled:
        raise ValueError(f"base must be a bundled recipe's name, not {base!r}")
    return _merged(_read_fields(bundled[base], bundled), fields)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
