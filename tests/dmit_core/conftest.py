import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from dmit_core import pack
from dmit_core.data.celeba import COLUMNS
from dmit_core.data.celebamask import IDENTITIES, LABELS, MAPPING, TRAITS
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


HAIR = {"Black_Hair": 20, "Blond_Hair": 200, "Brown_Hair": 80, "Gray_Hair": 150}


def shapes(smiles, shade):
    """Each mask's ellipse and grey level. They overlap, as the published masks do."""
    width, gap = (66, 10) if smiles else (52, 0)
    return {
        "hair": ((256, 40), (220, 90), (0, 360), shade),
        "skin": ((256, 290), (140, 180), (0, 360), 170),
        "nose": ((256, 300), (35, 40), (0, 360), 160),
        "l_eye": ((194, 245), (22, 8), (0, 360), 40),
        "r_eye": ((318, 245), (22, 8), (0, 360), 40),
        "u_lip": ((256, 384), (width, 14 + gap), (180, 360), 110),
        "l_lip": ((256, 384), (width, 20 + gap), (0, 180), 120),
    } | ({"mouth": ((256, 384), (width - 8, gap), (0, 360), 240)} if smiles else {})


@pytest.fixture(scope="session")
def masked(tmp_path_factory):
    root = tmp_path_factory.mktemp("celebamask")
    masks, columns = (
        root / "CelebAMask-HQ-mask-anno" / "0",
        sorted({c for c, _ in (COLUMNS | TRAITS).values()}),
    )
    masks.mkdir(parents=True)
    (root / "CelebA-HQ-img").mkdir()
    labels, mapping = ["10", " ".join(columns)], ["idx orig_idx orig_file"]
    for number, original in enumerate([*range(7), 162_769, 162_770, 182_637]):
        smiles, colour = number % 2, list(HAIR)[number // 2 % 4]
        picture, drawn = np.full((512, 512, 3), 90, np.uint8), shapes(smiles, HAIR[colour])
        for name, (centre, axes, angles, level) in drawn.items():
            mask = cv2.ellipse(np.zeros_like(picture), centre, axes, 0, *angles, (255,) * 3, -1)
            picture[mask > 0] = level
            if name.endswith("lip") and smiles:
                cv2.ellipse(mask, *drawn["mouth"][:2], 0, 0, 360, (0, 0, 0), -1)
            cv2.imwrite(masks / f"{number:05}_{name}.png", mask)
        cv2.imwrite(root / "CelebA-HQ-img" / f"{number}.jpg", picture)
        true = {colour, *(["Smiling", "Mouth_Slightly_Open"] if smiles else [])}
        labels.append(" ".join([f"{number}.jpg", *("1" if c in true else "-1" for c in columns)]))
        mapping.append(f"{number} {original} {original + 1:06}.jpg")
    (root / LABELS).write_text("\n".join(labels))
    (root / MAPPING).write_text("\n".join(mapping))
    people = [f"{row.split()[2]} {number // 2}" for number, row in enumerate(mapping[1:])]
    (root / IDENTITIES).write_text("\n".join(people))
    return root
