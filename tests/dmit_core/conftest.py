import numpy as np
import pytest
import torch
from PIL import Image

from dmit_core import pack
from dmit_core.evaluation import trial
from dmit_core.training import sentences, translator
from tests.dmit_core.helpers import TINTS, embed_words, random_resnet18, tinted, write_tinted


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    for module in (translator, pack):
        monkeypatch.setattr(module, "download_resnet18", random_resnet18)
    for module in (sentences, trial):
        monkeypatch.setattr(module, "embed", embed_words)


@pytest.fixture(autouse=True)
def one_thread():
    """Networks this small are faster without threads, above all on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A is red, and B is blue."""
    root = tmp_path_factory.mktemp("folders")
    for seed, (letter, tint) in enumerate(zip("AB", TINTS, strict=True)):
        write_tinted(root / f"train{letter}", tint, 12, 100 * seed)
        write_tinted(root / f"test{letter}", tint, 4, 100 * seed + 50)
    return root


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """A photo on the left, and on the right the same shapes in black on white."""
    root = tmp_path_factory.mktemp("pairs")
    for partition, seeds in (("train", range(6)), ("val", range(6, 8))):
        (root / partition).mkdir()
        for seed in seeds:
            photo = np.asarray(tinted("red", seed))
            drawing = np.where(photo[..., :1] > 160, 255, 0).repeat(3, 2).astype(np.uint8)
            Image.fromarray(np.hstack([photo, drawing])).save(root / partition / f"{seed}.png")
    return root


@pytest.fixture(scope="session")
def captioned(tmp_path_factory):
    root = tmp_path_factory.mktemp("captioned")
    rows = ["file,caption"]
    for seed, tint in enumerate(TINTS):
        write_tinted(root / "images" / tint, tint, 20, 100 * seed)
        rows += [f"{tint},a {tint} thing", f'{tint},"this, we see, is {tint}"']
    (root / "captions.csv").write_text("\n".join(rows))
    return root
