"""`select`: by a photo, and staying with one person through a clip."""

import json
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from engine import InputError, Translator, UsageError
from tests.clips import SMILE, write_clip
from tests.helpers import scene, worst

pytestmark = pytest.mark.usefixtures("warm")

LEFT, MIDDLE, RIGHT = (20, 40), (230, 50), (440, 60)


@pytest.fixture(scope="module")
def shot(frame, stranger):
    def draw(hers=None, other=None, wall=110):
        """The sample's sitter at one place, and the stranger at another, in front of her."""
        picture = scene(frame, *filter(None, [hers]), wall=wall)
        front, mask = (scene(x, *filter(None, [other]), wall=0) for x in (stranger, stranger | 1))
        return np.where(mask > 0, front, picture)

    return draw


@pytest.fixture(scope="module")
def photo(portrait):
    """Of the sitter, as unlike the frames as one photograph can be made."""
    turned = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((256, 250), 8, 1), (512, 500))
    return (255 * (turned[:, ::-1] / 255) ** 0.75).astype(np.uint8)


def edited_places(translator, frames, **options):
    """For each frame: L, M or R for each third that has an edited face, or a dot."""
    results = translator.translations(frames, domain="smile", **options)
    thirds = ([int(f.landmarks[2, 0] // 213) for f in r.found if f.edited] for r in results)
    return "".join("".join("LMR"[third] for third in own) or "." for own in thirds)


@pytest.mark.parametrize("library", ["opencv", "torch"])
def test_a_photo_selects_its_person_or_nobody(shot, photo, caplog, library):
    pictures = [shot(LEFT, RIGHT), shot(RIGHT, LEFT), shot(None, MIDDLE)]
    with Translator(face_detector="cascade", pixels=library) as faces:
        assert edited_places(faces, pictures, select=photo, temporal=False) == "LR."
        assert worst(faces.translate(pictures[2], domain="smile", select=photo), pictures[2]) == 0
    assert "nobody is edited" in caplog.text


def test_a_match_before_the_photos_own_backdrop_must_be_surer(faces, shot):
    person = faces.prepare(domain="smile", select=shot(MIDDLE)).select
    other = np.roll(person.embedding, 1)
    other -= (other @ person.embedding) * person.embedding
    halfway = (person.embedding + 3**0.5 * other / np.linalg.norm(other)) / 2  # a cosine of 0.5
    for brighter, places in ((0, "."), (90, "M")):
        faint = replace(person, embedding=halfway, backdrop=person.backdrop + brighter)
        assert edited_places(faces, [shot(MIDDLE)], select=faint) == places


def test_a_person_who_is_there_twice_is_edited_twice(faces, frame, photo):
    assert edited_places(faces, [scene(frame, LEFT, RIGHT)], select=photo) == "LR"


@pytest.mark.parametrize("select", [1, "largest", "photo"])
def test_the_choice_survives_cuts_and_exits(faces, shot, photo, select):
    shots = [shot((*LEFT, 0.75), RIGHT), shot(None, LEFT, 30), shot(RIGHT, (*LEFT, 0.9), 200)]
    frames = [picture for picture in shots for _ in range(5)]
    options = {"select": photo if select == "photo" else select}
    assert edited_places(faces, frames, **options) == "LLLLL.....RRRRR"


def test_a_stranger_who_takes_her_very_place_is_not_edited(faces, frame, stranger):
    """Too little of the picture changes for a cut, so the track goes on."""
    hers, others = (faces.find_faces(face)[0].landmarks for face in (frame, stranger))
    matrix, _ = cv2.estimateAffinePartial2D(others, hers)
    replacement = cv2.warpAffine(stranger, matrix, (256, 300), borderMode=cv2.BORDER_REPLICATE)
    frames = [scene(face, MIDDLE) for face in (frame, replacement, frame) for _ in range(8)]
    places = edited_places(faces, frames, select=1)
    assert places.startswith("M" * 8 + "." * 8) and places.endswith("MMMM")


def test_the_choice_survives_a_crossing(faces, shot):
    frames = [shot((20 + 10 * n, 40), (440 - 10 * n, 50)) for n in range(44)]
    for number, result in enumerate(faces.translations(frames, domain="smile", select=1)):
        noses = [face.landmarks[2, 0] for face in result.found if face.edited]
        if abs(number - 21) > 3:  # where the two cannot be mistaken
            assert noses == pytest.approx([99 + 10 * number] * len(noses), abs=15), number
        assert noses or 12 < number < 40


def test_the_choice_survives_frames_that_were_skipped(faces, shot):
    frames = [shot(LEFT, RIGHT)] * 4 + [shot(RIGHT, LEFT)] * 2
    assert edited_places(faces, frames, select=1, strength=[1, 1, 0, 0, 1, 1]) == "LL..RR"


def test_an_update_keeps_the_person_unless_it_names_another(faces, shot):
    frames = [shot(LEFT, RIGHT), shot(RIGHT, LEFT, 30), shot(RIGHT, LEFT, 30)]
    stream = faces.translations(frames, domain="smile", select=1, live=True)
    next(stream)
    stream.update(domain="black-hair")
    assert [face.edited for face in next(stream).found] == [False, True]
    stream.update(select="all")
    assert next(stream).faces == 2


def test_on_the_command_line_no_embedding_is_written(cli, faces, shot, photo):
    Image.fromarray(photo).save("her.jpg")
    Image.fromarray(shot(None, LEFT)).save("other.png")
    write_clip("in.mp4", shot(RIGHT, LEFT))
    assert cli("in.mp4", "--select", "her.jpg", "--tracks", "t.jsonl", *SMILE)[0] == 0
    found = json.loads(Path("t.jsonl").read_text().splitlines()[-1])["faces"]
    assert [face["edited"] for face in found] == [False, True]
    assert found[0].keys() == {"id", "box", "landmarks", "edited"}
    assert cli("other.png", "--select", "her.jpg", *SMILE)[0] == 0
    assert "no face surely that of her.jpg in 1 of 1 frames; none at all in other.png" in cli.stderr
    assert repr(faces.prepare(domain="smile", select=photo).select) == "Person()"


def test_a_photo_must_show_one_person(faces, generator_alone, shot, photo):
    for picture, cause in ((shot(), "no face was found"), (shot(LEFT, RIGHT), "has 2 faces")):
        with pytest.raises(InputError, match=cause):
            faces.prepare(domain="smile", select=picture)
    with pytest.raises(UsageError, match="has no recogniser"):
        generator_alone.prepare(domain="smile", select=photo)


def test_a_model_with_no_recogniser_says_when_it_chooses_again(generator_alone, shot, caplog):
    frames = [shot(LEFT, RIGHT), shot(RIGHT, LEFT, 30)]
    assert edited_places(generator_alone, frames, select=1) == "LL"
    assert "cannot recognise it again" in caplog.text


@pytest.mark.parametrize(
    ("select", "shots"), [(1, ["L", ".", "M", "R"]), (2, ["R", "M", ".", "L"])]
)
def test_a_real_clip_with_cuts(real_data, faces, select, shots):
    with av.open(real_data / "awkward" / "cuts.mp4") as container:
        frames = [frame.reformat(640, 360) for frame in container.decode(video=0)]
    places = edited_places(faces, frames, select=select)
    assert [places[start + 9 : start + 12] for start in range(0, 48, 12)] == [3 * s for s in shots]
    assert all(place in (".", shots[number // 12]) for number, place in enumerate(places))
