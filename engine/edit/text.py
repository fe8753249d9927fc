"""Turns a sentence into a domain vector, by a model's projection or by its interpreter."""

import logging
from functools import cache
from typing import Any

import numpy as np

from dmit_core.text import ENCODER, MAX_TOKENS, pool
from engine.backends.libraries import openvino_core
from engine.backends.openvino.compiled_cache import cached
from engine.bundle import Bundle, Manifest
from engine.edit.domains import Domain
from engine.errors import BundleError, UsageError
from engine.support.arrays import Array
from engine.support.hub import DownloadError, fetch

log = logging.getLogger(__name__)

FP32: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}
ASKED = 0.5  # the probability above which a sentence asks for a domain
# The encoder's ONNX build. A bundle names its encoder, and never says what to download.
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
NETWORK = "onnx/model.onnx", "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
TOKENIZER = "tokenizer.json", "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"


def parse_text(text: str, manifest: Manifest) -> Domain:
    if manifest.text is None:
        choices = ", ".join(manifest.domains) or f"{manifest.domain_dim} numbers"
        raise UsageError(f"this model was not trained on text: give a domain ({choices})")
    if manifest.text.encoder != ENCODER:
        raise BundleError(f"the model needs {manifest.text.encoder!r}; this release has {ENCODER}")
    embedding = pool(_encode(text))
    if len(embedding) != len(manifest.text.mean):
        raise BundleError("the model is damaged: its text projection does not fit the encoder")
    return Domain(manifest.text.domains(embedding), np.zeros(manifest.domain_dim, np.float32))


class Interpreter:
    """Finds the domains that a sentence asks for, in a model whose domains have names."""

    def __init__(self, bundle: Bundle) -> None:
        def build() -> Any:
            from engine.bundle.graphs import interpreter_graph  # which imports onnx, slowly

            return _compiled(core.read_model(interpreter_graph(bundle).SerializeToString()))

        core, key = openvino_core(), (bundle.identity, "interpreter")
        self._network = cached(core, key, FP32, build) if bundle.identity else build()
        self._domains = bundle.manifest.domains

    def __call__(self, text: str) -> str:
        (chances,) = self._network.create_infer_request().infer([_encode(text)[None]])[0]
        names = ",".join(np.compress(chances > ASKED, self._domains))
        if not names:
            raise UsageError(
                f"{text!r} asks for nothing that this model can do: it has"
                f" {', '.join(self._domains)}"
            )
        log.info("understood %r as %s", text, names)
        return names


def _encode(text: str) -> Array:
    """A row for each of the sentence's tokens."""
    if not isinstance(text, str) or not any(character.isalnum() for character in text):
        raise UsageError(f"text must be a sentence, not {text!r}")
    tokenizer, network = _open_encoder()
    try:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
    except TypeError as error:  # bytes from the command line that were not UTF-8
        raise UsageError(f"text must be valid Unicode, not {text!r}") from error
    if ids.size > MAX_TOKENS:
        raise UsageError(f"the text has {ids.size} tokens; the limit is {MAX_TOKENS}")
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return network.create_infer_request().infer(inputs)[0][0]


@cache
def _open_encoder() -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    try:
        vocabulary, graph = (
            fetch(REPOSITORY, *file, folder=REPOSITORY) for file in (TOKENIZER, NETWORK)
        )
    except DownloadError as error:
        raise DownloadError(f"cannot get the sentence encoder {REPOSITORY}: {error}") from error
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, _compiled(graph)


def _compiled(graph: object) -> Any:
    return openvino_core().compile_model(graph, "CPU", FP32)
