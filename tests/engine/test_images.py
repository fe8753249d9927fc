import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from engine import InputError
from engine.media.images import read_image, write_image
from tests.clips import SMILE
from tests.helpers import noise, psnr, smile_readings, worst

Turn = Image.Transpose
STORED_AS = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


@pytest.mark.parametrize("orientation", STORED_AS)
def test_a_turned_photo_is_upright_once_and_keeps_its_tags(tmp_path, orientation):
    upright, exif = noise(12, 20, 3), Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "a camera"})
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    stored = Image.fromarray(upright).transpose(STORED_AS[orientation])
    stored.save(tmp_path / "in.png", exif=exif, icc_profile=profile)
    write_image(tmp_path / "out.png", read_image(tmp_path / "in.png"))
    with Image.open(tmp_path / "out.png") as result:
        np.testing.assert_array_equal(result, upright)
        assert dict(result.getexif()) == {0x0112: 1, 0x010F: "a camera"}
        assert result.info["icc_profile"] == profile


@pytest.mark.parametrize("mode", ["L", "I;16", "P", "CMYK", "LA"])
def test_every_mode_reads_as_plain_rgb(tmp_path, mode):
    grey = noise(9, 9)
    image = Image.fromarray(grey * np.uint16(257) if mode == "I;16" else grey).convert(mode)
    image.save(tmp_path / "in.tif")
    scale = np.uint16(257 if mode == "I;16" else 1)
    assert worst(read_image(tmp_path / "in.tif").pixels, scale * grey[..., None]) == 0


def test_transparency_is_kept_or_refused(tmp_path):
    Image.fromarray(noise(9, 9, 4)).save(tmp_path / "in.png")
    still = read_image(tmp_path / "in.png")
    write_image(tmp_path / "out.png", still)
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), noise(9, 9, 4))
    with pytest.raises(InputError, match="transparency"):
        write_image(tmp_path / "out.jpg", still)


def test_later_frames_are_not_dropped_in_silence(cli):
    first, second = map(Image.fromarray, noise(2, 9, 9, 3))
    first.save("in.png", save_all=True, append_images=[second])
    assert "cannot hold this picture's 2 frames" in cli("in.png", "-o", "out.jpg", *SMILE)[1][0]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("RGB", (1, 1)).save(tmp_path / "in.png")
    png = (tmp_path / "in.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "in.png").write_bytes(png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:])
    with pytest.raises(InputError, match="120 megapixels"):
        read_image(tmp_path / "in.png")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]), st.integers(0, 300), st.binary(max_size=8))
def test_damage_gives_a_picture_or_an_input_error(tmp_path_factory, kind, position, junk):
    buffer, path = io.BytesIO(), tmp_path_factory.mktemp("damaged") / "in.png"
    Image.fromarray(noise(16, 16, 3)).save(buffer, kind)
    content = buffer.getvalue()
    path.write_bytes(content[:position] + junk + (content[position + len(junk) :] if junk else b""))
    try:
        assert read_image(path).pixels.shape[2] == 3
    except InputError as error:
        assert "\n" not in str(error)


def test_heic_from_a_phone_is_upright_with_its_colours(cli, faces, frame):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    stored = Image.fromarray(frame).transpose(STORED_AS[6])
    stored.save("IMG.HEIC", quality=90, exif=exif.tobytes(), icc_profile=profile)
    assert cli("IMG.HEIC", *SMILE)[0] == 0
    with Image.open("translated/IMG.HEIC") as result:
        assert (result.format, result.info["icc_profile"]) == ("HEIF", profile)
        shown = np.asarray(ImageOps.exif_transpose(result))
    assert psnr(shown[250:], frame[250:]) > 38 and smile_readings(faces, shown)[0] > 0.8
    Path("cut.heic").write_bytes(Path("IMG.HEIC").read_bytes()[:3000])
    assert "cut.heic: " in cli("cut.heic", *SMILE)[1][0]
