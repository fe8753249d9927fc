"""The faces-controls recipe, with stand-ins for the networks that it downloads."""

import shutil
import zlib
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dmit_core import pack, train
from dmit_core.data.celebamask import IDENTITIES, read_celebamask
from dmit_core.data.wordings import Wordings
from dmit_core.faces import FACE_DOMAINS, FACE_GROUPS
from dmit_core.interpreter import TOKEN_DIM, Interpreter
from dmit_core.training.faces import interpreter_stage, recogniser_stage
from dmit_core.training.recipe import Schedule
from export.bundle import read_checkpoint
from export.errors import ExportError
from export.runs import add_controls
from tests.dmit_core.helpers import CPU, random_resnet18

SMALL = [
    f"--set={stage}.{key}"
    for stage in ("recogniser", "interpreter")
    for key in ("steps=2", "batch=4")
]


class Words(torch.nn.Embedding):
    def forward(self, ids, _):
        return SimpleNamespace(last_hidden_state=super().forward(ids))


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    def tokenizer(sentence):
        return {"input_ids": [1 + zlib.crc32(word.encode()) % 999 for word in sentence.split()]}

    encoder = Words(1000, TOKEN_DIM).requires_grad_(False)
    monkeypatch.setattr(interpreter_stage, "open_encoder", lambda: (encoder, tokenizer))
    monkeypatch.setattr(recogniser_stage, "download_resnet18", random_resnet18)


def test_a_pack_trains_both_stages_and_the_run_joins_a_face_model(masked, tmp_path):
    file, run = tmp_path / "faces.pack", tmp_path / "run"
    assert pack.main(["faces-controls", "--data", str(masked), "-o", str(file)]) == 0
    faces = read_checkpoint("faces")
    with pytest.raises(ExportError, match="has no recogniser"):
        add_controls(faces, run)
    assert train.main(["faces-controls", "--data", str(file), "-o", str(run), *SMALL]) == 0
    old, new = faces.weights(), add_controls(faces, run).weights()
    changed = {name.split(".")[0] for name in old if not torch.equal(old[name], new[name])}
    assert changed == {"recogniser", "interpreter"}
    with pytest.raises(ExportError, match="needs a face model"):
        add_controls(read_checkpoint("seasons"), run)


@pytest.mark.parametrize(
    "kind", [recogniser_stage.RecogniserStage, interpreter_stage.InterpreterStage]
)
def test_each_stage_learns(masked, kind):
    torch.manual_seed(0)
    stage = kind(read_celebamask(masked), Schedule(steps=1, batch=8, learning_rate=1e-3), CPU)
    batch = stage.draw(np.random.default_rng(0))
    losses = [sum(stage.step(index, batch).values()) for index in range(10)]
    assert losses[-1] < 0.6 * losses[0]


def test_the_recogniser_needs_identities_that_can_be_read(masked, tmp_path):
    shutil.copytree(masked, root := tmp_path / "data")
    (root / IDENTITIES).write_text("000001.jpg 7\n000002.jpg someone")
    with pytest.raises(ValueError, match="line 2: expected a file of CelebA"):
        read_celebamask(root)
    (root / IDENTITIES).unlink()
    with pytest.raises(ValueError, match=f"put CelebA's {IDENTITIES}"):
        recogniser_stage.RecogniserSampler(read_celebamask(root), 2)


def test_every_wording_is_a_plain_sentence_with_one_domain_a_group():
    wordings, rng, counts = Wordings(), np.random.default_rng(0), Counter()
    for sentence, domains in (wordings.draw(rng) for _ in range(3000)):
        assert sentence and not set("{}[]()|/") & set(sentence), sentence
        assert all(len(set(domains) & set(members)) <= 1 for members in FACE_GROUPS.values())
        counts.update(domains or ["nothing"])
    assert min(counts[name] for name in (*FACE_DOMAINS, "nothing")) > 100


def test_padding_does_not_change_what_the_interpreter_reads():
    interpreter, tokens = Interpreter().eval(), torch.randn(1, 12, TOKEN_DIM)
    mask = (torch.arange(12) < 5).float()[None, :, None]
    torch.testing.assert_close(interpreter(tokens, mask), interpreter(tokens[:, :5], mask[:, :5]))
