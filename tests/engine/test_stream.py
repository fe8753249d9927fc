import gc
import itertools
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from engine import BackendError, InputError, Translator, UsageError
from engine.bundle.tasks import Task
from tests.helpers import noise, scene, worst


@pytest.fixture
def two_lanes(tiny_bundle):
    """As on a GPU, where two batches are under way at once."""
    with Translator(tiny_bundle, precision="fp32", batch=2) as translator:
        translator._backend.lanes = 2
        yield translator


def test_live_holds_no_frame_back(seasons):
    counter = itertools.count()
    stream = seasons.stream((noise(16, 16, 3) for _ in counter), domain="winter", live=True)
    next(stream)
    assert next(counter) == 1


def test_a_change_applies_from_the_next_frame_read(seasons):
    image = noise(16, 16, 3)

    def source():
        for number in range(6):
            if number == 2:
                stream.update(domain="summer")
            if number == 5:
                stream.update(strength=0)
            yield image

    stream = seasons.stream(source(), domain="winter", style="random", seed=3)
    winter, summer = (
        seasons.translate(image, domain=d, style="random", seed=3) for d in ("winter", "summer")
    )
    assert (
        worst(list(stream), np.array([winter] * 2 + [summer] * 3 + [image]))
        <= 1
        < worst(winter, summer)
    )


def test_one_random_style_serves_the_whole_clip(seasons):
    stream = seasons.stream([noise(16, 16, 3)] * 9, domain="winter", style="random")
    first = next(stream)
    stream.update(domain="winter")
    assert worst(list(stream), first) == 0


def test_a_wrong_change_leaves_the_stream_as_it_was(seasons):
    stream = seasons.stream([noise(16, 16, 3)], domain="winter")
    for change, cause in (({"domain": "spring"}, "unknown domain"), ({"samples": 2}, "cannot")):
        with pytest.raises(UsageError, match=cause):
            stream.update(**change)
    assert worst(next(stream), seasons.translate(noise(16, 16, 3), domain="winter")) <= 1


def test_the_frames_before_a_bad_one_come_out(seasons):
    stream = seasons.stream([noise(16, 16, 3)] * 2 + [noise(16, 16)], domain="winter")
    assert len([next(stream), next(stream)]) == 2
    with pytest.raises(InputError, match="shape"):
        next(stream)


@pytest.mark.parametrize("temporal", [False, True])
def test_two_lanes_give_the_same_frames_in_order(seasons, two_lanes, temporal):
    frames = (noise(16, 16, 3) // 2 + noise(11, 16, 16, 3) // 16).astype(np.uint8)
    one, two = (
        list(t.stream(frames, domain="winter", temporal=temporal)) for t in (seasons, two_lanes)
    )
    assert worst(one, two) <= 1


def test_a_dropped_stream_ends_its_threads(two_lanes):
    threads = threading.active_count()
    stream = two_lanes.stream(itertools.repeat(noise(16, 16, 3)), domain="winter")
    next(stream)
    assert threading.active_count() > threads
    del stream
    assert threading.active_count() == threads


def settled_memory():
    """Once the batches that are under way have been done."""
    sizes = []
    while len(sizes) < 4 or np.ptp(sizes[-4:]) > 1000:
        time.sleep(0.1)
        gc.collect()
        sys._clear_internal_caches()  # one holds up to 4,096 names that NumPy makes as it goes
        sizes.append(tracemalloc.get_traced_memory()[0])
    return sizes[-1]


@pytest.mark.parametrize(("faces_a_frame", "count"), [(0, 10_000), (1, 1000)])
def test_memory_stays_flat_through_a_long_stream(faces, frame, monkeypatch, faces_a_frame, count):
    run, answers = faces._backend.run, {}

    def remembering(task, inputs):
        """The generator would take most of the time, and any face's layers do for this test."""
        if (key := (task, len(inputs["image"]))) not in answers or task is Task.READ:
            answers[key] = run(task, inputs)
        return answers[key]

    monkeypatch.setattr(faces._backend, "run", remembering)
    clip = [np.full((20, 20, 3), n, np.uint8) for n in range(8)]
    if faces_a_frame:
        clip = [scene(frame, (abs(n - 4), 0, 0.4), size=(120, 120)) for n in range(8)]
    counter, sizes = itertools.count(), []
    stream = faces.translations((clip[n % 8] for n in counter), domain="smile")
    tracemalloc.start()
    for _ in range(2):
        assert sum(r.faces == faces_a_frame for r in itertools.islice(stream, count)) == count
        sizes.append(settled_memory())
    tracemalloc.stop()
    assert next(counter) <= 2 * count + faces.batch
    assert sizes[1] - sizes[0] < 10_000


def test_a_stream_is_at_most_three_batches_ahead_of_its_reader(two_lanes):
    read = []
    stream = two_lanes.stream(
        (read.append(1) or noise(16, 16, 3) for _ in range(30)), domain="winter"
    )
    assert max(len(read) - done for done, _ in enumerate(stream)) == 3 * two_lanes.batch


def test_a_batch_that_fails_ends_the_stream_after_the_ones_before_it(two_lanes, monkeypatch):
    run = two_lanes._backend.run

    def overflowing(task, inputs):
        is_bad = task is Task.STYLE and not inputs["image"].any()
        return {k: v * np.float32("nan") if is_bad else v for k, v in run(task, inputs).items()}

    monkeypatch.setattr(two_lanes._backend, "run", overflowing)
    frames = [noise(16, 16, 3)] * 4 + [0 * noise(16, 16, 3)] * 2 + [noise(16, 16, 3)] * 6
    stream = two_lanes.stream(frames, domain="winter")
    assert len(list(itertools.islice(stream, 4))) == 4
    with pytest.raises(BackendError, match="not finite"):
        next(stream)


def test_a_crowd_that_is_edited_in_parts_gets_the_same(faces, frame, monkeypatch):
    frames = [scene(frame, (20 + k, 40), (420, 60 + k)) for k in range(20)]
    whole = np.array(list(faces.stream(frames, domain="smile")))
    monkeypatch.setattr("engine.edit.patch.PIXELS_AT_ONCE", 6 * 160**2)
    assert worst(list(faces.stream(frames, domain="smile")), whole) <= 1


def test_threads_stream_their_own_clips_through_one_translator(faces, frame):
    clips = [[np.roll(frame, step * k, axis=1) for k in range(4)] for step in (-3, 1, 2)]

    def edit(clip):
        return list(faces.stream(clip, domain="smile"))

    with ThreadPoolExecutor(3) as pool:
        assert worst(list(pool.map(edit, clips)), list(map(edit, clips))) == 0


def test_a_large_frame_gets_the_enlarged_change_and_keeps_its_detail(seasons, frame):
    smooth = cv2.GaussianBlur(frame[:256] // 2 + 64, (0, 0), 6)
    checks = (np.indices((256, 256)).sum(0) % 2 * 20 - 10)[..., None]
    options = {"domain": "winter", "strength": 0.4}
    result = seasons.translate((smooth + checks).astype(np.uint8), max_size=64, **options)
    plain = seasons.translate(smooth, max_size=64, **options)
    assert worst(result, plain + checks) <= 1
    small = cv2.resize(smooth, (64, 64), interpolation=cv2.INTER_AREA)
    change = seasons.translate(small, **options) - small.astype(np.float32)
    enlarged = cv2.resize(change, (256, 256), interpolation=cv2.INTER_CUBIC)
    assert np.abs(plain - (smooth + enlarged)).mean() < 0.1 * np.abs(enlarged).mean()


def test_a_frame_of_many_megapixels_runs_at_the_cap(seasons, monkeypatch):
    shapes, run = set(), seasons._backend.run

    def watched(task, inputs):
        shapes.add(inputs["image"].shape)
        return run(task, inputs)

    monkeypatch.setattr(seasons._backend, "run", watched)
    picture = np.full((2160, 3840, 3), 90, np.uint8)
    assert seasons.translate(picture, domain="winter").shape == picture.shape
    assert shapes == {(1, 768, 1368, 3)}


def test_the_rest_of_a_scene_holds_still_when_something_bright_comes_in(seasons, frame):
    lit = frame.copy()
    lit[:90] = 255

    def jump(temporal):
        before, after = list(seasons.stream([frame, lit], domain="winter", temporal=temporal))
        return np.abs(after[160:] - before[160:].astype(float)).mean()

    assert jump(True) < jump(False) / 5


def test_nothing_of_a_scene_outlasts_a_cut(seasons, frame):
    other = 255 - frame[::-1]
    *_, last = seasons.stream([frame, frame, other], domain="winter")
    assert worst(last, seasons.translate(other, domain="winter")) <= 1
