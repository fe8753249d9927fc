import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import UsageError
from engine.bundle import open_bundle
from engine.edit.domains import group_matrix, parse_domain, settle_present

FACES = open_bundle("faces").manifest


def named(vector):
    pairs = zip(FACES.domains, vector, strict=True)
    return {name: round(float(value), 3) for name, value in pairs if value}


@pytest.mark.parametrize(
    "spelling", ["smile,blond-hair", " Blond-Hair , SMILE:1", ["smile", "blond-hair"]]
)
def test_an_edit_keeps_the_groups_that_it_does_not_name(spelling):
    domain = parse_domain(spelling, FACES)
    assert named(domain.asked) == {"smile": 1, "blond-hair": 1}
    assert set(named(domain.kept)) == {"male", "female", "young", "old", "bangs", "no-bangs"}


def test_a_partial_weight_keeps_the_rest():
    domain = parse_domain("blond-hair:0.25", FACES)
    assert named(domain.kept)["black-hair"] == 0.75


def test_a_model_with_no_reader_needs_whole_weights(tiny_model):
    seasons = tiny_model.manifest()
    np.testing.assert_allclose(parse_domain("winter:0.7,summer:0.3", seasons).asked, [0.3, 0.7])
    np.testing.assert_allclose(parse_domain("0.3, 0.7", seasons).asked, [0.3, 0.7])
    with pytest.raises(UsageError, match=r"add up to 0\.7"):
        parse_domain("winter:0.7", seasons)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "unknown domain ''"),
        ("smile,no-smile", "share the group expression"),
        ("smile,smile", "twice"),
        ("smile:2", "from 0 to 1"),
        ("smile:nan", "from 0 to 1"),
        ("smile:", "from 0 to 1"),
        ("1,0", "has 12 numbers"),
    ],
)
def test_wrong_domains(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_domain(text, FACES)


@given(
    st.lists(st.sampled_from([*FACES.domains, ",", ":", "0.5", "-1", " "]) | st.text(max_size=3))
)
def test_any_text_gives_weights_or_one_line(pieces):
    try:
        domain = parse_domain("".join(pieces), FACES)
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert domain.asked.shape == (12,) and np.isfinite(domain.asked).all()


def test_only_a_sure_smile_counts_as_already_there():
    asked = parse_domain("smile", FACES).asked
    readings = np.float32([[p, 1 - p, 0.2, 0, 0, 0, 1, 0, 0.7, 0.3, 0, 1] for p in (0.6, 0.999)])
    faint, broad = settle_present(readings, asked, group_matrix(FACES))
    assert faint[0] < 0.2 and broad[0] > 0.9
    np.testing.assert_allclose(faint[2:], readings[0, 2:], atol=1e-6)
