import av
import cv2
import numpy as np
import pytest

from engine import Translator
from tests.clips import rgb
from tests.helpers import noise, psnr, scene, worst


def edit_sizes(translator, frames, where=np.s_[:], **options):
    results = translator.stream(frames, domain="smile", **options)
    pairs = zip(results, frames, strict=True)
    return np.array([np.abs(new[where] - old[where].astype(float)).sum() for new, old in pairs])


def test_a_still_scene_does_not_flicker(faces, frame):
    results = np.array(list(faces.stream([frame] * 12, domain="smile")))
    assert worst(results, results[0]) == 0


def test_under_sensor_noise_the_edit_trembles_half_as_much(faces, frame):
    frames = (frame + np.random.default_rng(0).normal(0, 4, (16, *frame.shape))).clip(0, 255)
    frames = frames.astype(np.uint8)

    def flicker(temporal):
        edits = (
            np.array(list(faces.stream(frames, domain="smile", temporal=temporal)), "f") - frames
        )
        # The warp moves the noise too, and that is no part of the edit.
        return np.abs(np.diff([cv2.GaussianBlur(edit, (0, 0), 3) for edit in edits], axis=0)).mean()

    assert flicker(True) < 0.5 * flicker(False)


def test_the_edit_keeps_up_with_a_moving_face(faces, frame):
    frames = [scene(frame, (20 + 3.3 * k, 40 + 1.2 * k)) for k in range(30)]
    *_, last = faces.stream(frames, domain="smile")
    (alone,) = faces.stream(frames[-1:], domain="smile")
    assert psnr(last, alone) > psnr(frames[-1], alone) + 8


@pytest.mark.parametrize("batch", [1, 32])
def test_a_fast_face_is_edited_in_every_frame_whatever_the_batch(faces, frame, batch, monkeypatch):
    """It crosses several times its own width within one batch, and then jumps."""
    monkeypatch.setattr(faces, "batch", batch)
    frames = [scene(frame, (10 + 14 * k + 26 * (k > 23), 40)) for k in range(30)]
    results = list(faces.translations(frames, domain="smile"))
    assert [result.faces for result in results] == [1] * 30
    for index in (20, 24, 29):
        (alone,) = faces.stream([frames[index]], domain="smile")
        assert psnr(results[index].picture, alone) > psnr(frames[index], alone) + 6


def test_the_detector_rests_while_a_face_is_followed(faces, frame, monkeypatch):
    searches, detect = [], faces._detector().detect
    monkeypatch.setattr(faces._detector(), "detect", lambda *a: searches.append(a) or detect(*a))
    frames = [scene(frame, (20 + k, 40)) for k in range(40)]
    assert edit_sizes(faces, frames).min() > 0
    assert len(searches) <= 4


def test_a_second_face_fades_in_and_one_that_leaves_has_no_ghost(faces, frame):
    left, right = (20, 40), (420, 60)
    frames = [scene(frame, left)] * 22 + [scene(frame, left, right)] * 8 + [scene(frame, right)] * 2
    counts = [result.faces for result in faces.translations(frames, domain="smile")]
    assert counts == [1] * 22 + [2] * 8 + [1] * 2
    arriving = edit_sizes(faces, frames, np.s_[:, 320:])[22:30]
    assert (np.diff(arriving[:5]) > 0).all() and arriving[0] < arriving[-1] / 2
    assert not edit_sizes(faces, frames, np.s_[:, :320])[30:].any()


def test_the_edit_fades_as_a_face_recedes(faces, frame):
    scales = 0.3 * 0.97 ** np.arange(34)
    frames = [scene(frame, (80 - 128 * s, 60 - 110 * s, s), size=(120, 160)) for s in scales]
    for_its_area = edit_sizes(faces, frames) / scales**2
    assert for_its_area[0] > 0 == for_its_area[-1]
    assert np.abs(np.diff(for_its_area)).max() < 0.35 * for_its_area.max()


@pytest.mark.parametrize(
    ("select", "edited"), [("all", [1, 1, 1]), ("largest", [0, 1, 0]), (3, [0, 0, 1]), (4, [0] * 3)]
)
def test_choosing_faces(faces, frame, select, edited):
    picture = scene(frame, (20, 40), (210, 20, 0.8), (460, 60))
    result = faces.translate(picture, domain="smile", select=select)
    thirds = zip(np.array_split(result, 3, axis=1), np.array_split(picture, 3, axis=1), strict=True)
    assert [worst(new, old) > 20 for new, old in thirds] == edited


def test_a_choice_stays_with_its_person(faces, frame):
    frames = [scene(frame, (420, 60))] * 22 + [scene(frame, (20, 40), (420, 60))] * 6
    assert edit_sizes(faces, frames, np.s_[:, 320:], select=1).all()
    assert not edit_sizes(faces, frames, np.s_[:, :320], select=1).any()


def test_crops_from_many_pictures_share_a_batch(faces, frame, monkeypatch):
    batches, run = [], faces._backend.run

    def watched(task, inputs):
        batches.extend([len(inputs["image"])] if "amounts" in inputs else [])
        return run(task, inputs)

    monkeypatch.setattr(faces._backend, "run", watched)
    pictures = [frame[k:, k:] for k in range(4)] + [scene(frame, (20, 40), (420, 60))]
    results = list(faces.stream(pictures, domain="smile", temporal=False))
    assert batches == [6]
    assert worst(results[1], faces.translate(pictures[1], domain="smile")) <= 1


def test_a_face_at_the_edge(faces, frame):
    (result,) = faces.translations([scene(frame, (-70, -45, 1))], domain="smile")
    assert result.faces == 1 and worst(result.picture[:, 320:], 110) == 0


def test_a_24_megapixel_portrait_keeps_its_grain(faces, portrait):
    grain = np.tile(noise(100, 100, 1) // 16, (55, 44, 3))
    picture = cv2.add(cv2.resize(portrait, (4400, 5500), interpolation=cv2.INTER_CUBIC), grain)
    result = faces.translate(picture, domain="smile")

    def fine_detail(image):
        return cv2.Laplacian(image[1900:2200, 1700:1900], cv2.CV_32F).std()  # a cheek

    assert worst(result[2300:2900, 2000:2600], picture[2300:2900, 2000:2600]) > 60
    assert (
        fine_detail(result) > 0.35 * fine_detail(picture) > 5 * fine_detail(picture - grain) * 0.35
    )
    np.testing.assert_array_equal(result[4300:], picture[4300:])


@pytest.mark.parametrize("detector", ["cascade", "yunet/yunet_n_640_640.onnx"])
def test_real_clips(real_data, detector):
    with Translator(face_detector=real_data / detector if "/" in detector else detector) as engine:
        for path in sorted((real_data / "videos").iterdir()):
            with av.open(path) as container:
                frames = list(container.decode(video=0))
            results = list(engine.translations(frames, domain="smile"))
            counts = [result.faces for result in results]
            if path.suffix != ".gif":
                assert counts == [1] * len(frames), path.name  # and not the skull on a shirt
                continue
            # She starts in profile, and turns to the camera.
            assert counts[:3] == [0] * 3 and counts[8:] == [1] * (len(frames) - 8)
            pairs = zip(results, frames, strict=True)
            sizes = [cv2.absdiff(rgb(result.picture), rgb(f)).sum() for result, f in pairs]
            assert 0 < next(filter(None, sizes)) < max(sizes) / 2
