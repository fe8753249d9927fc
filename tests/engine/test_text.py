"""Text as a domain, with a small stand-in for the sentence encoder in the engine's cache."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from dmit_core import train
from dmit_core.checkpoint import TRANSLATOR_FILE, load_checkpoint
from dmit_core.text import ENCODER, TextEncoding
from dmit_core.training import sentences
from engine import BundleError, Translator, UsageError
from engine.bundle import open_bundle
from engine.bundle.modules import InterpreterGraph
from engine.edit import text
from engine.edit.domains import parse_domain
from engine.support.cache import cache_path
from engine.support.hub import DownloadError
from export import onnx as export
from export.bundle import read_checkpoint
from tests.dmit_core.helpers import NARROW, embed_words, word_vector, write_tinted
from tests.helpers import worst

WORDS = ["[UNK]", "a", "red", "blue", "thing"]
GRAPH = """<ir_version: 8, opset_import: ["" : 18]>
encoder (int64[1, N] input_ids, int64[1, N] attention_mask, int64[1, N] token_type_ids)
    => (float[1, N, 384] last_hidden_state) {
    masked = Mul(input_ids, attention_mask)
    ids = Add(masked, token_type_ids)
    last_hidden_state = Gather(table, ids)
}"""


@pytest.fixture(autouse=True)
def no_open_encoder():
    yield
    text._open_encoder.cache_clear()


@pytest.fixture
def encoder(monkeypatch, tmp_path):
    install_encoder(np.stack([word_vector(word) for word in WORDS]), monkeypatch, tmp_path)


def install_encoder(table, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=16)  # as the real one is saved
    graph = onnx.parser.parse_model(GRAPH)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    files = {"TOKENIZER": tokenizer.to_str().encode(), "NETWORK": graph.SerializeToString()}
    for constant, content in files.items():
        name, _ = getattr(text, constant)
        cache_path(text.REPOSITORY, name).parent.mkdir(parents=True, exist_ok=True)
        cache_path(text.REPOSITORY, name).write_bytes(content)
        monkeypatch.setattr(text, constant, (name, hashlib.sha256(content).hexdigest()))


@pytest.fixture
def manifest(tiny_model):
    encoding = TextEncoding(ENCODER, [0.0] * 384, np.eye(2, 384).tolist())
    return replace(tiny_model, groups={}, text=encoding).manifest()


def test_the_engine_gives_a_sentence_the_vector_that_training_gave(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "embed", embed_words)
    for tint in ("red", "blue"):
        write_tinted(tmp_path / "data" / tint, tint, 2)
    (tmp_path / "data" / "captions.csv").write_text("file,text\nred,a red thing\nblue,a blue thing")
    changes = NARROW | {"size": 64, "translator.steps": 1, "translator.critic": "paper"}
    options = [f"--set={key}={value}" for key, value in changes.items()]
    places = ["--data", str(tmp_path / "data"), "-o", str(tmp_path / "run")]
    assert train.main(["captions", *places, *options]) == 0
    assert export.main([str(tmp_path / "run"), "-o", str(tmp_path / "bundle")]) == 0
    encoding = TextEncoding(**load_checkpoint(tmp_path / "run" / TRANSLATOR_FILE)[1]["text"])
    for sentence, embedding in embed_words(["a red thing", "blue"]).items():
        domain = text.parse_text(sentence, open_bundle(tmp_path / "bundle").manifest)
        assert np.linalg.norm(domain.asked) > 0.5
        np.testing.assert_allclose(domain.asked, encoding.domains(embedding), atol=1e-4)

    path = tmp_path / "bundle" / "manifest.json"
    fields = json.loads(path.read_text())
    fields["text"]["projection"].pop()
    path.write_text(json.dumps(fields))
    with pytest.raises(BundleError, match="text projection"):
        open_bundle(tmp_path / "bundle")


@pytest.mark.parametrize(
    ("sentence", "cause"),
    [(" ?", "must be a sentence"), (3, "must be a sentence"), ("a " * 300, "300 tokens")],
)
def test_wrong_text(encoder, manifest, sentence, cause):
    with pytest.raises(UsageError, match=cause):
        text.parse_text(sentence, manifest)


def test_text_and_names_each_need_their_kind_of_model(tiny_model, manifest):
    with pytest.raises(UsageError, match=r"not trained on text.*summer, winter"):
        text.parse_text("snow", tiny_model.manifest())
    with pytest.raises(UsageError, match="takes a sentence"):
        parse_domain("winter", manifest)
    with pytest.raises(BundleError, match="needs 'other'"):
        text.parse_text("snow", replace(manifest, text=replace(manifest.text, encoder="other")))


def test_a_missing_encoder_is_named(manifest):
    with pytest.raises(DownloadError, match=r"sentence encoder.*HF_HUB_OFFLINE"):
        text.parse_text("snow", manifest)


@pytest.fixture(scope="module")
def meaningful_words():
    """To the bundled interpreter, "red" means a smile and gray hair, and the rest nothing."""
    model = read_checkpoint("faces")
    wanted, table = torch.zeros(len(WORDS), 12), torch.zeros(len(WORDS), 1, 384, requires_grad=True)
    wanted[WORDS.index("red"), [0, 5]] = 1
    optimiser, network = torch.optim.Adam([table], 0.05), InterpreterGraph(model.interpreter)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(network(table)["domain"], wanted).backward()
        optimiser.step()
    return table.detach().numpy()[:, 0]


def test_a_face_model_says_how_it_understood_a_sentence(
    meaningful_words, cli, frame, monkeypatch, tmp_path
):
    install_encoder(meaningful_words, monkeypatch, tmp_path)
    status, (error,), _ = cli("--text", "thing", "--face-detector", "cascade")
    assert status == 2 and "'thing' asks for nothing that this model can do: it has smile" in error
    assert cli("--text", "red", "--face-detector", "cascade")[0] == 0
    assert cli.stderr.count("understood 'red' as smile,gray-hair") == 1
    with Translator(face_detector="cascade") as faces:
        assert faces.interpret("red") == "smile,gray-hair"
        named = faces.translate(frame, domain="smile,gray-hair")
        assert worst(faces.translate(frame, text="red"), named) == 0


def test_a_face_model_with_no_interpreter_takes_no_sentence(generator_alone):
    with pytest.raises(UsageError, match="not trained on text"):
        generator_alone.prepare(text="smile")
