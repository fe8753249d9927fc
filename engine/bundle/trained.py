"""A trained model in PyTorch, from a checkpoint or from a bundle."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from safetensors.torch import load_file
from torch import Tensor, nn

from dmit_core.checkpoint import under
from dmit_core.config import FrameRule, NetworkConfig
from dmit_core.interpreter import Interpreter
from dmit_core.networks import DMIT
from dmit_core.reader import FaceReader
from dmit_core.recogniser import FACE, Recogniser
from dmit_core.retouch.detail import MOUTH
from dmit_core.retouch.dye import HEAD
from dmit_core.retouch.lips import LOWER_FACE
from dmit_core.retouch.model import Retoucher
from dmit_core.schema import build
from dmit_core.text import TextEncoding
from engine.bundle.format import (
    WEIGHTS_FILE,
    Bundle,
    FaceLayout,
    Int8Check,
    Manifest,
    Ranges,
    Recognition,
    RetouchLayout,
)
from engine.errors import BundleError, one_line

Network = TypeVar("Network", bound=nn.Module)

NO_LICENCE = "Not stated: the terms of the checkpoint and its training data apply."
RETOUCH_LAYOUT = RetouchLayout(
    {"dye": HEAD, "expression": LOWER_FACE, "clip_expression": LOWER_FACE, "detail": MOUTH},
    {"hair": "dye", "expression": "expression"},
    detail_from=300.0,
)
RECOGNITION = Recognition(FACE, likely=0.36, sure=0.55)
# The networks that a face model may have besides its reader, by their fields in `TrainedModel`.
HELPERS = {"retouch": Retoucher, "recogniser": Recogniser, "interpreter": Interpreter}
HALVED = "recogniser.", "interpreter."  # stored in FP16, which their answers do not notice


@dataclass(frozen=True)
class TrainedModel:
    network: DMIT  # with spectral norm already folded in
    groups: dict[str, list[str]] = field(default_factory=dict)
    size: int = 256
    licence: str = NO_LICENCE
    reader: FaceReader | None = None
    face: FaceLayout | None = None
    frame: FrameRule | None = None
    text: TextEncoding | None = None
    int8: Int8Check | None = None
    ranges: Ranges = field(default_factory=dict)
    caveats: dict[str, str] = field(default_factory=dict)
    retouch: Retoucher | None = None
    recogniser: Recogniser | None = None
    interpreter: Interpreter | None = None

    def weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        for name in ("reader", *HELPERS):
            if (part := getattr(self, name)) is not None:
                weights |= part.state_dict(prefix=f"{name}.")
        return {name: _as_stored(name, tensor).contiguous() for name, tensor in weights.items()}

    def manifest(self) -> Manifest:
        config = self.network.config
        return Manifest(
            groups=self.groups,
            domain_dim=config.domain_dim,
            style_dim=config.style_dim,
            size=self.size,
            size_multiple=config.size_multiple,
            min_size=config.min_size,
            edits=config.edits,
            face=self.face,
            licence=self.licence,
            network=asdict(config),
            frame=self.frame,
            text=self.text,
            int8=self.int8,
            caveats=self.caveats,
            retouch=RETOUCH_LAYOUT if self.retouch else None,
            recognition=RECOGNITION if self.recogniser else None,
            interprets=self.interpreter is not None,
        )


def _as_stored(name: str, tensor: Tensor) -> Tensor:
    return tensor.half() if name.startswith(HALVED) and tensor.ndim > 1 else tensor


def build_network(config: NetworkConfig, weights: Mapping[str, Tensor]) -> DMIT:
    return _loaded(DMIT(config), weights)


def _loaded(network: Network, weights: Mapping[str, Tensor]) -> Network:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise BundleError(f"the weights do not fit the network: {one_line(error)}") from error
    return network.eval().requires_grad_(False)


def build_reader(config: dict[str, Any], weights: Mapping[str, Tensor]) -> FaceReader:
    return _loaded(FaceReader(**config), weights)


def build_helper(name: str, weights: Mapping[str, Tensor]) -> Any:
    """One of `HELPERS`, with the weights as a bundle will hold them."""
    return _loaded(HELPERS[name](), {k: _as_stored(f"{name}.{k}", v) for k, v in weights.items()})


def read_bundle(bundle: Bundle) -> TrainedModel:
    manifest, face = bundle.manifest, bundle.manifest.face
    tensors = load_file(bundle.folder / WEIGHTS_FILE)
    weights = {k: v for k, v in tensors.items() if k.split(".")[0] not in ("reader", *HELPERS)}
    held = manifest.retouch, manifest.recognition, manifest.interprets
    helpers = [name for name, is_held in zip(HELPERS, held, strict=True) if is_held]
    network = build_network(build(NetworkConfig, manifest.network), weights)
    reader = build_reader(face.reader, under("reader.", tensors)) if face else None
    return TrainedModel(
        network,
        manifest.groups,
        manifest.size,
        manifest.licence,
        reader,
        face,
        manifest.frame,
        manifest.text,
        manifest.int8,
        bundle.ranges,
        manifest.caveats,
        **{name: build_helper(name, under(f"{name}.", tensors)) for name in helpers},
    )
