import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import InputError, UsageError
from tests.helpers import noise, worst


def test_stream_keeps_order_through_short_batches_and_changes_of_size(seasons):
    frames = [*noise(5, 24, 24, 3), *noise(2, 17, 30, 3)]
    for frame, result in zip(frames, seasons.stream(frames, domain="winter"), strict=True):
        assert worst(result, seasons.translate(frame, domain="winter")) <= 1


def test_stream_reads_one_batch_ahead_at_most(seasons):
    counter = itertools.count()
    stream = seasons.stream((noise(16, 16, 3) for _ in counter), domain="winter")
    assert next(counter) == 0
    next(stream)
    assert next(counter) == 1 + seasons.batch


def test_stream_takes_a_buffer_that_the_caller_reuses(seasons):
    frames, buffer = noise(3, 16, 16, 3), np.empty((16, 16, 3), np.uint8)

    def camera():
        for frame in frames:
            buffer[...] = frame
            yield buffer

    results = list(seasons.stream(camera(), domain="winter"))
    np.testing.assert_array_equal(results, seasons.translate(frames, domain="winter"))
    np.testing.assert_array_equal(buffer, frames[-1])


def test_threads_can_share_a_translator(seasons):
    images = noise(12, 24, 24, 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: seasons.translate(image, domain="winter"), images))
    assert worst(results, seasons.translate(images, domain="winter")) <= 1


def test_strength_runs_from_the_input_to_the_edit(seasons):
    image = noise(20, 20, 3)
    none, half, full = (seasons.translate(image, domain="winter", strength=s) for s in (0, 0.5, 1))
    np.testing.assert_array_equal(none, image)
    assert worst(half, image / 2 + full / 2) <= 1 < worst(half, full)


def test_styles(seasons):
    image, example = noise(32, 32, 3), noise(40, 40, 3) // 4

    def styled(style, seed=None):
        return seasons.translate(image, domain="winter", style=style, seed=seed)

    np.testing.assert_array_equal(styled("random", 1), styled("random", 1))
    assert worst(styled("random", 1), styled("random", 2)) > 10
    np.testing.assert_array_equal(styled(image), styled("keep"))
    assert (styled(example) != styled("keep")).any()


def test_each_picture_can_have_its_own_vectors(seasons):
    images, domains, styles = noise(2, 16, 16, 3), np.eye(2), np.eye(8)[:2]
    results = seasons.translate(images, domain=domains, style=styles)
    assert worst(results[1], seasons.translate(images[1], domain="winter", style=styles[1])) <= 1


def test_sixteen_bit_pictures_keep_their_depth(seasons):
    image = noise(20, 20, 3)
    deep = seasons.translate(image * np.uint16(257), domain="winter")
    assert deep.dtype == np.uint16 and (deep % 257).any()
    assert worst(deep / 257, seasons.translate(image, domain="winter")) <= 0.55


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((8, 8, 3), np.float32), "not float32"),
        (np.zeros((8, 8), np.uint8), r"not \(8, 8\)"),
        (np.zeros((3, 8, 8), np.uint8), "shape must be"),
        (np.zeros((0, 8, 3), np.uint8), "shape must be"),
        (np.broadcast_to(np.uint8(0), (20000, 20000, 3)), "120 megapixels"),
    ],
)
def test_bad_pictures(seasons, image, cause):
    with pytest.raises(InputError, match=cause):
        seasons.translate(image, domain="winter")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"domain": "spring"}, "unknown domain 'spring'"),
        ({"domain": [1, 0, 0]}, "has 2 numbers"),
        ({"strength": float("nan")}, "strength must be"),
        ({"style": [np.inf] * 8}, "not finite"),
        ({"seed": -1}, "seed must be"),
        ({"region": "faces"}, "not a face model"),
        ({"strenght": 1}, "unknown option strenght"),
    ],
)
def test_bad_options_fail_before_a_frame_is_read(seasons, options, cause):
    with pytest.raises(UsageError, match=cause):
        seasons.stream(None, **({"domain": "winter"} | options))


def test_too_many_vectors_are_refused(seasons):
    with pytest.raises(UsageError, match="3 style vectors for 2 pictures"):
        seasons.translate(noise(2, 16, 16, 3), domain="winter", style=np.zeros((3, 8)))
