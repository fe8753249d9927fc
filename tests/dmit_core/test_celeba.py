import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmit_core.training.celeba import read_celeba

LABELS = "list_attr_celeba.txt"


@pytest.fixture(scope="module")
def read_with(celeba, tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    shutil.copy(celeba / "list_eval_partition.txt", root)

    def read(labels):
        (root / LABELS).write_bytes(labels)
        return read_celeba(root, "train")

    return read


def test_labels_belong_to_their_pictures(celeba):
    faces = read_celeba(celeba, "train")
    assert (len(faces.paths), len(read_celeba(celeba, "validation").paths)) == (20, 4)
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
    np.testing.assert_array_equal(faces.labels, read_celeba(celeba, "train").labels)


@given(line=st.integers(3, 26), junk=st.text("abc2.,;", min_size=1))
def test_a_bad_value_is_refused_with_its_line(celeba, read_with, line, junk):
    lines = (celeba / LABELS).read_text().splitlines()
    lines[line - 1] += junk
    with pytest.raises(ValueError, match=f"line {line}:"):
        read_with("\n".join(lines).encode())
