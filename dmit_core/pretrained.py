"""The frozen networks that training and evaluation download from the model hub."""

import os
from typing import Any

from safetensors.torch import load_file

from dmit_core.checkpoint import Tensors

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _quiet_hub() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, at import


def download_resnet18() -> Tensors:
    """Its stem and first three stages."""
    _quiet_hub()
    from huggingface_hub import hf_hub_download

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    unused = ("layer4.", "fc.", "num_batches_tracked")
    return {name: w for name, w in weights.items() if not any(part in name for part in unused)}


def load_transformer(name: str) -> Any:
    _quiet_hub()
    from transformers import AutoModel, logging

    logging.disable_progress_bar()
    return AutoModel.from_pretrained(name, use_safetensors=True).eval().requires_grad_(False)
