"""Takes a recipe through its stages, into a run's folder."""

import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from dmit_core.checkpoint import (
    INTERPRETER_FILE,
    LIPS_FILE,
    MOUTH_FILE,
    PARSER_FILE,
    READER_FILE,
    RECOGNISER_FILE,
    TRANSLATOR_FILE,
    WEIGHTS_FILE,
    Tensors,
    load_checkpoint,
    under,
)
from dmit_core.config import FrameRule
from dmit_core.data.celebamask import merge_masks
from dmit_core.data.dataset import Dataset
from dmit_core.data.layouts import open_data
from dmit_core.evaluation.trial import Pictures, cut_pictures
from dmit_core.faces import FACE_BOX, LANDMARKS
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from dmit_core.training import loop
from dmit_core.training.faces.interpreter_stage import InterpreterStage
from dmit_core.training.faces.reader_stage import ReaderStage
from dmit_core.training.faces.recogniser_stage import RecogniserStage
from dmit_core.training.machine import Machine
from dmit_core.training.recipe import Recipe, Schedule
from dmit_core.training.retouch.lips_stage import LipsStage
from dmit_core.training.retouch.means import measured_expression
from dmit_core.training.retouch.mouth_stage import MouthStage
from dmit_core.training.retouch.parser_stage import ParserStage
from dmit_core.training.sentences import fit_encoding
from dmit_core.training.stage import Stage
from dmit_core.training.translator import TranslatorStage

log = logging.getLogger(__name__)

SHOWN_PICTURES = 64
# How the names of each stage's weights begin in a bundle. The translator's have no prefix.
PREFIXES = {
    READER_FILE: "reader.",
    PARSER_FILE: "retouch.parser.",
    LIPS_FILE: "retouch.expression.tracer.",
    MOUTH_FILE: "retouch.",
    RECOGNISER_FILE: "recogniser.",
    INTERPRETER_FILE: "interpreter.",
}


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    folder: Path
    machine: Machine
    origin: Path | None = None  # a run or a bundle to fine-tune
    deadline: float = math.inf  # by time.monotonic
    save_seconds: float = loop.SAVE_SECONDS
    tensorboard: bool = False

    def train(self, data_path: Path, only: str | None = None) -> bool:
        """False if time ran out first."""
        recipe = self.recipe
        if only and not getattr(recipe, only):
            raise ValueError(f"the recipe has no {only}")
        everything = open_data(data_path, recipe.data, recipe.size)
        data = everything.partition("train").checked()
        held_out = sum(example.partition != "train" for example in everything.examples)
        domains = ", ".join(data.domains) or f"{len(data.sentences)} sentences"
        log.info("%d pictures of %s; %d more are held out", len(data), domains, held_out)
        if recipe.reader and only in (None, "reader"):
            torch.manual_seed(recipe.reader.seed)
            reader = ReaderStage(data, recipe.reader, recipe.size, self.machine)
            details = {"landmarks": LANDMARKS, "box": FACE_BOX}
            if not self._train(reader, recipe.reader, READER_FILE, data, details):
                return False
        if recipe.translator and only in (None, "translator"):
            is_new = not (self.origin or (self.folder / TRANSLATOR_FILE).exists())
            if recipe.translator.losses.anchor and is_new:
                raise ValueError(
                    "the anchor loss is for fine-tuning: give --from a run or a bundle"
                )
            text = None if data.groups else self._text_encoding(data)
            torch.manual_seed(recipe.translator.seed)
            stage = TranslatorStage(data, recipe, self.machine, text, self._shown(everything, text))
            frame = None if recipe.reader else asdict(recipe.frame or FrameRule(recipe.size))
            about = {"frame": frame, "text": text and asdict(text), "data": asdict(recipe.data)}
            if not self._train(stage, stage.recipe, TRANSLATOR_FILE, data, about):
                return False
        return self._train_helpers(merge_masks(data) if recipe.needs_masks else data, only)

    def _shown(self, everything: Dataset, text: TextEncoding | None) -> Pictures | None:
        """The held-out pictures that the grids of samples choose from."""
        if all(example.partition == "train" for example in everything.examples):
            log.info("with none held out, the samples show training pictures")
            return None
        few = everything.held_out().sample(SHOWN_PICTURES)
        return cut_pictures(few, min(1, self.recipe.data.zoom[1]), self.recipe.size, text)

    def _train_helpers(self, faces: Dataset, only: str | None) -> bool:
        """The networks that retouch a face model's edits, and those that direct them."""

        def mouth(faces: Dataset, schedule: Schedule, machine: Machine) -> Stage:
            return MouthStage(faces, schedule, machine, measured_expression(self.folder, faces))

        stages = {
            PARSER_FILE: ParserStage,
            LIPS_FILE: LipsStage,
            MOUTH_FILE: mouth,
            RECOGNISER_FILE: RecogniserStage,
            INTERPRETER_FILE: InterpreterStage,
        }
        for file, build_stage in stages.items():
            if (schedule := getattr(self.recipe, name := Path(file).stem)) and only in (None, name):
                torch.manual_seed(schedule.seed)
                stage = build_stage(faces, schedule, self.machine)
                if not self._train(stage, schedule, file, faces, {}):
                    return False
        return True

    def _train(
        self, stage: Stage, schedule: Schedule, name: str, data: Dataset, details: dict[str, Any]
    ) -> bool:
        path = self.folder / name
        if self.origin and not path.exists():
            stage.start_from(_read_origin(self.origin, name), self.origin)
        self.folder.mkdir(parents=True, exist_ok=True)
        about = {"size": self.recipe.size, "licence": self.recipe.licence, "groups": data.groups}
        return loop.train(
            stage,
            schedule,
            path,
            about | {"recipe": asdict(schedule)} | details,
            deadline=self.deadline,
            save_seconds=self.save_seconds,
            tensorboard=self.tensorboard,
        )

    def _text_encoding(self, data: Dataset) -> TextEncoding:
        """Weights that have been trained keep the encoding that they know."""
        assert self.recipe.translator
        size = self.recipe.translator.network.domain_dim
        for folder in filter(None, (self.folder, self.origin)):
            if (folder / TRANSLATOR_FILE).is_file():
                saved = load_checkpoint(folder / TRANSLATOR_FILE)[1].get("text")
                if saved and len(saved["projection"]) == size:
                    return build(TextEncoding, saved)
        return fit_encoding(data, size)


def _read_origin(folder: Path, name: str) -> Tensors:
    """A stage's tensors in another run, or a bundle's weights under the names that a run gives."""
    if (folder / name).is_file():
        return load_checkpoint(folder / name)[0]
    if not (folder / WEIGHTS_FILE).is_file():
        raise ValueError(f"{folder} has no {name} or {WEIGHTS_FILE} to start from")
    try:
        weights = load_file(folder / WEIGHTS_FILE)
    except SafetensorError as error:
        raise ValueError(f"{folder / WEIGHTS_FILE} is damaged: {error}") from error
    model = {k: v for k, v in weights.items() if not k.startswith(tuple(PREFIXES.values()))}
    chosen = under(PREFIXES[name], weights) if name in PREFIXES else model
    return {f"result.{key}": weight for key, weight in chosen.items()}
