import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dmit_core import pack, train
from dmit_core.data.captions import describe_face, read_captioned
from dmit_core.data.dataset import Example
from dmit_core.data.folders import read_folders, read_pairs
from dmit_core.data.layouts import open_data
from dmit_core.training import sentences, translator
from dmit_core.training.recipe import load_recipe
from tests.dmit_core.helpers import NARROW, blueness, tinted, write_tinted
from tests.helpers import psnr, worst


def colours(data):
    """The tints of each domain's pictures."""
    tints = ["blue" if blueness(data.picture(i)) > 0 else "red" for i in range(len(data))]
    return {name: set(np.array(tints)[data.has(name) > 0]) for name in data.domains}


@pytest.mark.parametrize(
    ("training", "testing", "names"),
    [
        ("train{letter}", "test{letter}", ["red", "blue"]),
        ("Train_{tint}", "Val_{tint}", []),
        ("train/{tint}", "test/{tint}", ["red", "blue"]),
        ("{tint}/some/where", None, []),
        ("train{letter}", None, ["red", "blue"]),
    ],
)
def test_folder_layouts(tmp_path, training, testing, names):
    for letter, tint in (("A", "red"), ("B", "blue")):
        write_tinted(
            tmp_path / training.format(letter=letter, tint=tint), tint, 9 if testing else 10
        )
        if testing:
            write_tinted(tmp_path / testing.format(letter=letter, tint=tint), tint, 1)
    (tmp_path / "__MACOSX").mkdir()
    data = read_folders(tmp_path, names)
    assert (len(data.partition("train")), len(data.held_out())) == (18, 2)
    assert colours(data) == {"red": {"red"}, "blue": {"blue"}}


def test_wrong_folders_are_explained(folders, tmp_path):
    with pytest.raises(ValueError, match="has the domains A, B, not a, b, c"):
        read_folders(folders, ["a", "b", "c"])
    write_tinted(tmp_path / "2019", "red", 1)
    with pytest.raises(ValueError, match="a folder for each of two domains"):
        read_folders(tmp_path, [])
    write_tinted(tmp_path / "later", "red", 1)
    with pytest.raises(ValueError, match="'2019' cannot name a domain"):
        read_folders(tmp_path, [])


def test_bad_pictures_are_named_and_litter_is_not(folders, tmp_path, caplog):
    root = shutil.copytree(folders, tmp_path / "data")
    tinted("red", 0).save(root / "trainA" / "cut.JPG")
    (root / "trainA" / "cut.JPG").write_bytes((root / "trainA" / "cut.JPG").read_bytes()[:-150])
    Image.new("RGB", (4, 4)).save(root / "trainA" / "dot.png")
    for name in ("empty.png", "Thumbs.db", "._0.png"):
        (root / "trainA" / name).touch()
    assert len(read_folders(root, []).partition("train").checked()) == 24
    named = [message.split("trainA")[1][1:].split(":")[0] for message in caplog.messages]
    assert named == ["cut.JPG", "dot.png", "empty.png"]


def test_pictures_as_people_save_them(tmp_path):
    def read(image, name, **options):
        image.save(tmp_path / name, **options)
        return Example(name, tmp_path / name, "train").read()

    photo = tinted("red", 0, (48, 32))
    grey, turned = photo.convert("L"), Image.Exif()
    turned[0x0112] = 6
    assert worst(read(photo.rotate(90, expand=True), "turned.png", exif=turned), photo) == 0
    assert worst(read(photo.convert("CMYK"), "print.tif"), photo) == 0
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert worst(read(deep, "deep.png"), grey.convert("RGB")) == 0
    ink = Image.merge("LA", [grey.point(lambda _: 0), grey.point(lambda level: 255 - level)])
    assert worst(read(ink, "ink.png"), grey.convert("RGB")) == 0


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_sketch_is_found_on_either_side(pairs, tmp_path, mirrored):
    root = shutil.copytree(pairs, tmp_path / "pairs")
    for path in root.rglob("*.png") if mirrored else ():
        Image.fromarray(np.asarray(Image.open(path))[:, ::-1]).save(path)
    data = read_pairs(root, ["sketch", "shoe"], "sketch")
    grey = [blueness(data.picture(index)) == 0 for index in range(len(data))]
    np.testing.assert_array_equal(data.has("sketch"), grey)
    assert (len(data.held_out()), data.picture(0).shape) == (4, (48, 48, 3))


def test_cubs_layout(tmp_path):
    root = tmp_path / "CUB_200_2011"
    write_tinted(root / "images" / "001.Red", "red", 3)
    (tmp_path / "text_c10" / "001.Red").mkdir(parents=True)
    for number in (0, 1):
        (tmp_path / "text_c10" / "001.Red" / f"{number}.txt").write_text(f"one {number}\r\n\r\ntwo")
    (root / "images.txt").write_text("7 001.Red/0.png\n8 001.Red/1.png\n9 001.Red/2.png")
    (root / "train_test_split.txt").write_text("7 1\n8 0\n9 1")
    (root / "bounding_boxes.txt").write_text("7 14.0 18.0 20.0 12.0")
    data = read_captioned(tmp_path, None)
    found = [(example.captions, example.partition) for example in data.examples]
    assert found == [(("one 0", "two"), "train"), (("one 1", "two"), "test")]
    assert worst(data.picture(0), np.asarray(tinted("red", 0))[9:39, 9:39]) == 0
    (root / "train_test_split.txt").write_text("7 1\n80 0")
    with pytest.raises(ValueError, match=r"train_test_split\.txt, line 2"):
        read_captioned(tmp_path, None)


@given(
    captions=st.lists(st.text('ab ,;"\né鳥', min_size=1).filter(str.strip), min_size=1, max_size=3),
    delimiter=st.sampled_from(",;\t"),
    header=st.sampled_from([["file", "caption"], ["File Name", "TEXT"]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_caption_comes_back(captioned, tmp_path_factory, captions, delimiter, header, encoding):
    path = tmp_path_factory.mktemp("captions") / "captions.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [header, *(["red\\0.png", caption] for caption in captions), ["", ""]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    (example,) = read_captioned(captioned, path).examples
    assert example.captions == tuple(" ".join(caption.split()) for caption in captions)
    assert example.file.is_file()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("red,a bird", "line 1: expected a header"),
        ("file,caption\nred,fine\nred,red, and small", "line 3: expected 2 cells, not 3"),
        ('file,caption\nred,"open\nblue,fine', "line 2: unexpected end"),
        ("file,caption\n\nred,", "line 3: expected a file name and a caption"),
        ("file,caption,split\nred,fine,spare", "line 2: the split must be"),
        ("file,caption,text\nred,a,b", "line 1: more than one column"),
        ("file,caption\nred,caf\udce9", "not UTF-8"),
        ("", "is empty"),
    ],
)
def test_a_bad_caption_file_is_refused(captioned, tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text, "utf-8", "surrogateescape")
    with pytest.raises(ValueError, match=cause):
        read_captioned(captioned, tmp_path / "bad.csv")


def test_a_faces_sentences_tell_its_labels():
    sentences = describe_face(("no-smile", "gray-hair", "male", "old", "bangs"))
    assert sentences[0] == "a serious older man with gray hair and bangs"
    assert all("gray hair and bangs" in text and "smil" not in text for text in sentences)


def test_the_text_encoding_keeps_meaning_and_drops_wording(captioned):
    data = read_captioned(captioned, None)
    vectors = sentences.sentence_domains(data, sentences.fit_encoding(data, 4))
    red, blue = (
        vectors[f"a {t} thing"] + vectors[f"this, we see, is {t}"] for t in ("red", "blue")
    )
    meaning = np.linalg.norm(red - blue) / 2
    wording = np.linalg.norm(vectors["a red thing"] - vectors["this, we see, is red"])
    assert meaning == pytest.approx(4, abs=0.2) and wording < 0.15 * meaning
    raw = [
        data.embeddings[text] for text in ("a red thing", "this, we see, is red", "a blue thing")
    ]
    assert np.linalg.norm(raw[0] - raw[1]) > np.linalg.norm(raw[0] - raw[2])
    same = replace(data, examples=[replace(e, captions=("x",)) for e in data.examples])
    with pytest.raises(ValueError, match="the same captions"):
        sentences.fit_encoding(same, 4)


@pytest.mark.parametrize("name", ["faces-text", "sketches"])
def test_a_pack_trains_with_no_download(name, celeba, pairs, tmp_path, monkeypatch, capsys):
    folder, path = celeba if name == "faces-text" else pairs, tmp_path / "data.pack"
    command = [name, "--data", str(folder), "-o", str(path), "--megabytes"]
    assert pack.main([*command, "1"]) == 1
    assert "do not fit in 1 MB" in capsys.readouterr().err
    assert pack.main([*command, "5.9"]) == 0
    assert path.stat().st_size <= 5.9e6
    original, packed = (open_data(p, load_recipe(name).data, 128) for p in (folder, path))
    for first, second in zip(original.examples, packed.examples, strict=True):
        assert replace(first, file=b"", half=None) == replace(second, file=b"")
    assert psnr(original.picture(2), packed.picture(2)) > 20

    monkeypatch.delattr(translator, "download_resnet18")
    monkeypatch.delattr(sentences, "embed")
    settings = [f"--set={k}={v}" for k, v in (NARROW | {"size": 64, "translator.steps": 1}).items()]
    assert train.main([name, "--data", str(path), "-o", str(tmp_path / "run"), *settings]) == 0
    assert train.main(["folders", "--data", str(path), "-o", str(tmp_path / "other")]) == 1
    assert "is not a pack of folders data" in capsys.readouterr().err
