from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from engine import BackendError, InputError, Translator, UsageError
from engine.edit.overlays import face_overlay, measure
from engine.faces.detect import Proposal, _tiles
from engine.faces.placement import Placement
from engine.faces.tone import normalise
from tests.helpers import loaded, noise, psnr, smile_readings, worst

BOX = [155, 105, 220, 220]


def composited(pixels, picture, placement, layers):
    batch, matrices = loaded(pixels, picture), [placement.matrix(128)]
    maps = pixels.to_maps(batch.crop([0], matrices, (128, 128)))
    layers = {name: pixels.upload(layer[None]) for name, layer in layers.items()}
    change = measure(pixels, maps, layers, 1, lambda _, values: values, is_face=True)
    batch.composite([0], matrices, face_overlay(pixels, change), whole=False)
    batch.finish()
    return batch.pictures[0].result()


def test_the_sample_smiles_and_nothing_else_changes(faces, portrait):
    smiling = faces.translate(portrait, domain="smile")
    (before,), (after,) = (faces.find_faces(picture) for picture in (portrait, smiling))
    assert before.reading[0] < 0.7 and after.reading[0] > 0.95  # she starts with a faint smile
    np.testing.assert_array_equal(after.reading[6:] > 0.5, before.reading[6:] > 0.5)
    assert psnr(smiling, portrait) >= 25  # the jaw and the cheeks move
    assert psnr(smiling[:165], portrait[:165]) > 38  # the cap and the forehead do not
    np.testing.assert_array_equal(smiling[450:], portrait[450:])


@pytest.mark.parametrize(("scale", "degrees"), [(0.3, 0), (1, 12), (1, -35), (5, 0)])
def test_faces_of_any_size_and_tilted(faces, portrait, scale, degrees):
    turned = Image.fromarray(portrait).rotate(degrees, Image.Resampling.BICUBIC)
    picture = np.asarray(turned.resize((int(512 * scale), int(600 * scale))))
    (reading,) = smile_readings(faces, faces.translate(picture, domain="smile"))
    assert reading > 0.8


def test_every_face_is_edited_once(faces, portrait):
    (result,) = faces.translations(
        [np.hstack([portrait, portrait[:, ::-1]])], domain="smile", temporal=False
    )
    assert result.faces == 2
    assert min(smile_readings(faces, result.picture)) > 0.8


@pytest.mark.parametrize("shape", [(300, 400, 3), (1, 1, 3), (2, 3000, 3)])
def test_a_picture_with_no_face_is_unchanged(faces, shape):
    (result,) = faces.translations([noise(*shape)], domain="smile")
    assert (result.faces, result.changed) == (0, False)
    np.testing.assert_array_equal(result.picture, noise(*shape))


def test_the_callers_boxes_and_landmarks_stand_in_for_the_detector(faces, portrait):
    found = faces.translate(portrait, domain="smile")
    (face,) = faces.find_faces(portrait)
    points = (np.array(faces.manifest.face.landmarks) - 0.5) @ [1, 1j]
    points = face.placement.centre + face.placement.span * points
    for marks in ([BOX], [np.column_stack([points.real, points.imag])]):
        result = faces.translate(portrait, domain="smile", faces=marks)
        assert psnr(result, found) > psnr(portrait, found) + 8
    batch = faces.translate(np.stack([portrait] * 2), domain="smile", faces=[[], [BOX]])
    assert worst(batch[0], portrait) == 0 < worst(batch[1], portrait)


@pytest.mark.parametrize("marks", [[[1, 2, 3]], [[0, 0, 0, 0]], [[900, 0, 50, 50]], "all"])
def test_wrong_faces(faces, portrait, marks):
    with pytest.raises(UsageError, match="face"):
        faces.translate(portrait, domain="smile", faces=marks)


def test_a_style_example_needs_a_face(faces, portrait):
    with pytest.raises(InputError, match="no face was found in the style example"):
        faces.translate(portrait, domain="smile", style=noise(64, 64, 3))


@pytest.mark.parametrize("span", [100, 128j, 900 + 300j])
def test_a_crop_lies_where_its_matrix_says(pixels, span):
    y, x = np.mgrid[:1500, :1500]
    picture = np.dstack([40 * x, 40 * y, x]).astype(np.uint16)
    placement = Placement(700.3 + 810.6j, span)
    crops = loaded(pixels, picture).crop([0], [placement.matrix(128)], (128, 128))
    positions = crops[0, 20, 90, :2] * 257 / 40
    assert worst(positions, placement.matrix(128)[:2] @ [90, 20, 1]) < 0.15


def test_compositing_moves_the_pictures_own_detail(pixels):
    picture, placement = noise(700, 700, 3), Placement(349.5 + 349.5j, 512j)
    flow = np.zeros((128, 128, 2), np.float32)
    flow[32:96, 32:96, 0] = 1.1  # a pixel of the crop, after the dead zone: four down the picture
    nothing = np.zeros((128, 128, 1), np.float32)
    layers = {"flow": flow, "mask": nothing, "colour": nothing.repeat(3, axis=2)}
    edited = composited(pixels, picture, placement, layers)
    np.testing.assert_array_equal(edited[300:400, 300:400], picture[304:404, 300:400])
    np.testing.assert_array_equal(edited[:200], picture[:200])


def test_compositing_leaves_no_seam_at_the_crops_edge(pixels):
    picture, placement = np.full((400, 400, 3), 100, np.uint8), Placement(200 + 200j, 256)
    layers = {"colour": np.full((128, 128, 3), 200, np.float32)}
    row = composited(pixels, picture, placement, layers)[200, :, 0].astype(int)
    assert (row[0], row[200]) == (100, 200)
    assert np.abs(np.diff(row)).max() <= 10


def test_a_stream_is_steadier_than_its_frames_alone(faces, portrait):
    rng, still = np.random.default_rng(0), cv2.resize(portrait, None, fx=0.4, fy=0.4)
    frames = (still + rng.normal(0, 3, (12, *still.shape))).clip(0, 255).astype(np.uint8)

    def flicker(temporal):
        edits = (
            np.array(list(faces.stream(frames, domain="smile", temporal=temporal)), float) - frames
        )
        assert np.abs(edits).max(axis=(1, 2, 3)).min() > 20
        return np.abs(np.diff(edits, axis=0)).mean()

    assert flicker(True) < flicker(False)


def test_no_ghost_after_a_cut(faces, portrait):
    frames = [portrait, portrait, noise(*portrait.shape), portrait]
    assert [result.faces for result in faces.translations(frames, domain="smile")] == [1, 1, 0, 1]


@pytest.mark.parametrize("detector", ["cascade", "yunet/yunet_n_640_640.onnx"])
def test_real_photos(real_data, detector):
    with Translator(face_detector=real_data / detector if "/" in detector else detector) as engine:
        for name, count in {"30cm": 1, "lisa1": 1, "lisa3": 1, "fox": 0, "mountains": 0}.items():
            photo = np.asarray(Image.open(next((real_data / "photos").glob(f"{name}*"))))
            readings = smile_readings(engine, engine.translate(photo, domain="smile"))
            assert len(readings) == count and all(reading > 0.5 for reading in readings), name


def test_a_flat_copy_gets_the_same_edit_scaled(faces, frame):
    flat = np.rint(128 + 0.3 * (frame - 128.0)).astype(np.uint8)
    usual, faint = (
        cv2.GaussianBlur(
            faces.translate(picture, domain="smile") - 1.0 * picture, (0, 0), 1
        ).ravel()
        for picture in (frame, flat)
    )
    assert np.corrcoef(usual, faint)[0, 1] > 0.85
    assert 0.2 < np.linalg.norm(faint) / np.linalg.norm(usual) < 0.4


@pytest.mark.parametrize("library", ["opencv", "torch"])
def test_grey_stays_grey_in_every_frame(frame, library):
    grey = frame.mean(2, keepdims=True).repeat(3, 2).astype(np.uint8)
    with Translator(precision="fp32", face_detector="cascade", pixels=library) as translator:
        frames = [np.roll(grey, k, axis=1) for k in range(4)]
        results = list(translator.stream(frames, domain="smile,blond-hair"))
    for result, original in zip(results, frames, strict=True):
        assert np.ptp(result, axis=2).max() <= 2 and worst(result, original) > 40


def test_a_well_lit_face_is_shown_to_the_networks_as_it_is(faces, portrait, pixels):
    crops = np.stack(faces.crop_faces(portrait))
    np.testing.assert_array_equal(normalise(pixels, pixels.upload(crops))[0], crops)


def test_an_upside_down_face_is_edited_the_right_way_up(faces, frame, monkeypatch):
    (upright,) = faces.find_faces(frame)
    expected, turned = faces.translate(frame, domain="smile"), frame[::-1, ::-1]
    # As a detector frames it: the same face, taken to be upright.
    centre = complex(255, 299) - upright.placement.centre - 0.16j * upright.placement.span
    proposal = Proposal(Placement(centre, upright.placement.span), True)
    monkeypatch.setattr(faces._detector(), "detect", lambda *_: [proposal])
    result = faces.translate(turned, domain="smile")[::-1, ::-1]
    assert psnr(result, expected) > psnr(frame, expected) + 6


def test_small_faces_in_a_large_picture(real_data):
    with Translator(face_detector=real_data / "yunet" / "yunet_n_640_640.onnx") as engine:
        photo = np.asarray(Image.open(real_data / "awkward" / "120-faces.jpg"))
        assert len(engine.find_faces(photo)) == 120


@given(st.integers(24, 32_000), st.floats(36, 900))
def test_every_small_face_lies_whole_in_some_tile(length, overlap):
    tiles = _tiles(length, overlap)
    assert tiles[0][0] == 0 and sum(tiles[-1]) == length
    assert all(sum(one) - start >= overlap - 1 for one, (start, _) in pairwise(tiles))


def test_an_opencv_with_no_cascade_is_named(monkeypatch):
    monkeypatch.delattr("cv2.CascadeClassifier")
    with pytest.raises(BackendError, match="no face cascade"):
        Translator(backend="openvino", face_detector="cascade")


def test_yunet_opens_in_silence(real_data, capfd):
    Translator(backend="openvino", face_detector=next((real_data / "yunet").glob("*.onnx")))
    assert capfd.readouterr().err == ""
