import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dmit_core.data.celeba import read_celeba
from dmit_core.training.faces.reader_stage import ReaderSampler
from dmit_core.training.recipe import load_recipe

LABELS = "list_attr_celeba.txt"


@pytest.fixture(scope="module")
def read_with(celeba, tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    shutil.copy(celeba / "list_eval_partition.txt", root)

    def read(labels):
        (root / LABELS).write_bytes(labels)
        return read_celeba(root).partition("train")

    return read


def test_labels_belong_to_their_pictures(celeba):
    faces = read_celeba(celeba).partition("train")
    assert (len(faces), len(read_celeba(celeba).held_out())) == (20, 4)
    bright = [faces.picture(index).mean() > 128 for index in range(20)]
    np.testing.assert_array_equal(faces.labels[:, 0], bright)
    np.testing.assert_array_equal(faces.labels[:, 1], 1 - faces.labels[:, 0])


@given(
    newline=st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    gap=st.sampled_from([" ", "  ", "\t"]),
    no=st.sampled_from(["-1", "0"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_resaved_labels_read_the_same(celeba, read_with, newline, gap, no, encoding):
    text = (celeba / LABELS).read_text().lower().replace(" ", gap).replace("-1", no)
    faces = read_with(text.replace("\n", newline).encode(encoding))
    np.testing.assert_array_equal(faces.labels, read_celeba(celeba).partition("train").labels)


@given(line=st.integers(3, 26), junk=st.text("abc2.,;", min_size=1))
def test_a_bad_value_is_refused_with_its_line(celeba, read_with, line, junk):
    lines = (celeba / LABELS).read_text().splitlines()
    lines[line - 1] += junk
    with pytest.raises(ValueError, match=f"line {line}:"):
        read_with("\n".join(lines).encode())


@pytest.mark.parametrize(("gap", "no", "yes"), [(",", "-1", "1"), (";", "FALSE", "TRUE")])
def test_the_csv_copies_read_the_same(celeba, tmp_path, gap, no, yes):
    _, header, *rows = (line.split() for line in (celeba / LABELS).read_text().splitlines())
    rows = [[name, *({"1": yes, "-1": no}[value] for value in values)] for name, *values in rows]
    table = "\r\n".join(map(gap.join, [["image_id", *header], *rows]))
    (tmp_path / "list_attr_celeba.csv").write_text(table, "utf-8-sig")
    partitions = "image_id partition\n" + (celeba / "list_eval_partition.txt").read_text()
    (tmp_path / "list_eval_partition.csv").write_text(partitions.replace(" ", gap))
    shutil.copytree(celeba / "img_align_celeba", tmp_path / "img_align_celeba" / "img_align_celeba")
    copy, original = (read_celeba(root).partition("train") for root in (tmp_path, celeba))
    np.testing.assert_array_equal(copy.labels, original.labels)
    np.testing.assert_array_equal(copy.picture(7), original.picture(7))


def test_a_face_that_is_missing_or_not_aligned_is_skipped(celeba, tmp_path, caplog):
    root = shutil.copytree(celeba, tmp_path / "celeba")
    (root / "img_align_celeba" / "000001.jpg").unlink()
    Image.new("RGB", (200, 200)).save(root / "img_align_celeba" / "000002.jpg")
    everything = read_celeba(root).partition("train")
    np.testing.assert_array_equal(
        everything.checked().labels, np.delete(everything.labels, [1, 2], axis=0)
    )
    missing, unaligned = caplog.messages
    assert "000001.jpg: No such file" in missing and "000002.jpg: it is not one of" in unaligned


def test_a_face_labelled_twice_is_refused(celeba, read_with):
    lines = (celeba / LABELS).read_text().splitlines()
    with pytest.raises(ValueError, match=r"line 27: 000000\.jpg is labelled twice"):
        read_with("\n".join([*lines, lines[2]]).encode())


def test_landmarks_give_the_heads_turn(celeba, tmp_path):
    root = shutil.copytree(celeba, tmp_path / "celeba")
    path, recipe = root / "list_landmarks_align_celeba.txt", load_recipe("faces").reader
    assert not ReaderSampler(read_celeba(root), recipe, 64).turns.any()
    rows = ["2", "lefteye_x lefteye_y", "000000.jpg 70 110 110 110 90 135 75 150 105 150"]
    path.write_text("\n".join([*rows, "000002.jpg 70 110 110 110 78.0 135 75 150 105 150"]))
    turns = ReaderSampler(read_celeba(root), recipe, 64).turns
    assert turns[:3].tolist() == pytest.approx([0, 0.1, 0.3])
    path.write_text("\n".join([*rows, "000002.jpg 70 110 110"]))
    with pytest.raises(ValueError, match="line 4: expected a file name, then x and y"):
        read_celeba(root)
