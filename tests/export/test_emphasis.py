import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import UsageError
from export import onnx
from export.bundle import read_checkpoint
from export.emphasis import emphasise

IMAGE = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1
STYLE = torch.zeros(1, 8)


@pytest.fixture(scope="module")
def faces():
    return read_checkpoint("faces")


def generate(model, domain, present):
    return model.network.translate(IMAGE, domain[None], STYLE, present[None])


def test_a_face_model_takes_one_groups_change_for_a_larger_one(faces):
    stronger, (smile, neutral, black, blond) = emphasise(faces, ["hair=1.5"]), torch.eye(12)[:4]
    expected = generate(faces, blond, blond - 1.5 * (blond - black))
    torch.testing.assert_close(generate(stronger, blond, black), expected, atol=1e-3, rtol=0)
    assert (generate(faces, blond, black) - expected).abs().max() > 0.02
    for request in [(smile, neutral), (blond, blond)]:
        assert torch.equal(generate(stronger, *request), generate(faces, *request))
    assert faces.int8 and not stronger.int8 and not stronger.ranges


@pytest.mark.parametrize("edits", [False, True])
def test_other_models_domains_move_apart(tiny_bundle, edits):
    model = read_checkpoint("seasons" if edits else str(tiny_bundle))
    stronger = emphasise(model, [f"{group}=2" for group in model.groups])
    expected = generate(model, torch.tensor([-0.5, 1.5]), torch.zeros(2))
    result = generate(stronger, torch.tensor([0.0, 1.0]), torch.zeros(2))
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_the_command_writes_the_emphasis_into_the_bundle(tiny_bundle, tmp_path):
    assert onnx.main([str(tiny_bundle), "-o", str(tmp_path), "--emphasis", "season=2"]) == 0
    expected = emphasise(read_checkpoint(str(tiny_bundle)), ["season=2"]).weights()
    torch.testing.assert_close(read_checkpoint(str(tmp_path)).weights(), expected)


@given(
    st.sampled_from(["", "hair", "hair=", "smile=2"])
    | st.floats().filter(lambda x: not 0 < x <= 3).map("hair={}".format)
)
def test_a_bad_entry_is_named(faces, entry):
    with pytest.raises(UsageError, match="GROUP=FACTOR"):
        emphasise(faces, [entry])


def test_a_retouched_groups_amounts_are_scaled(faces):
    stronger, face = emphasise(faces, ["expression=1.5"]), torch.rand(1, 3, 160, 160)
    seen, amounts = [], torch.ones(1, 12)
    stronger.retouch.expression.register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    stronger.retouch.express(face, amounts, 0 * amounts, still=True)
    assert seen[0].tolist() == [[1.5, 1.5]] and (faces.retouch.emphasis == 1).all()
