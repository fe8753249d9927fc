"""The output is the input with the edit: format, depth, mode, colours, metadata and size."""

import io
import json
import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageSequence, IptcImagePlugin
from PIL.PngImagePlugin import PngInfo

from engine.media.images import read_image
from tests.clips import SMILE, as_frame, smiled
from tests.helpers import noise, psnr, worst

pillow_heif.register_heif_opener()
pytestmark = pytest.mark.usefixtures("warm")

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><dc:rights>(c) Studio</dc:rights></x:xmpmeta>'
IPTC = b"\x1c\x02\x74\x00\x0a(c) Studio\x1c\x02\x19\x00\x08birthday"
CHEST, MOUTH = np.s_[230:], np.s_[125:150, 115:155]


def camera_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Copyright] = "(c) Studio"
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ISOSpeedRatings: 400}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif.tobytes()


def has_camera_exif(image):
    exif = image.getexif()
    return (
        exif[ExifTags.Base.Copyright] == "(c) Studio"
        and exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] == 400
        and exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
    )


def encoded(picture, kind="JPEG", **options):
    Image.fromarray(picture).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def segment(marker, data):
    return bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data


def photoshop(resources):
    blocks = (
        b"8BIM" + struct.pack(">HHI", code, 0, len(data)) + data + b"\0" * (len(data) % 2)
        for code, data in resources.items()
    )
    return segment(0xED, b"Photoshop 3.0\0" + b"".join(blocks))


def growth(result):
    return Path(result["output"]).stat().st_size / Path(result["input"]).stat().st_size


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.jpg", "HEIF"), ("a.jfif", "JPEG"), ("a.jpg", "PNG"), ("a", "WEBP"), ("a.tga", "TGA")],
)
def test_a_picture_is_known_by_its_content_and_keeps_its_format(cli, frame, name, kind):
    Path(name).write_bytes(encoded(frame, kind))
    assert Image.open(smiled(cli, name)["output"]).format == kind


def test_a_named_output_has_the_format_of_its_ending(cli, frame):
    Path("a.jpg").write_bytes(encoded(frame, "HEIF", exif=camera_exif(), xmp=XMP))
    assert smiled(cli, "a.jpg", "-o", "b.jpg")["notes"] == []
    with Image.open("b.jpg") as result:
        assert (result.format, result.info["xmp"]) == ("JPEG", XMP) and has_camera_exif(result)


def test_a_format_that_cannot_be_written_becomes_a_png(cli, frame):
    Image.fromarray(frame[:256]).save("a.ico", sizes=[(256, 256), (32, 32)])
    result = smiled(cli, "a.ico")
    assert result["output"].endswith("a.ico.png") and "its smaller sizes" in result["notes"][0]


def test_a_raw_files_preview_is_not_taken_for_the_picture(cli, frame):
    Path("a.nef").write_bytes(encoded(frame, "TIFF"))
    assert "not a picture or a video" in cli("a.nef", *SMILE)[1][0]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_pixels(cli, frame, progressive):
    content = encoded(frame, progressive=progressive)
    for name, length in {"whole.jpg": None, "unended.jpg": -2, "cut.jpg": -200}.items():
        Path(name).write_bytes(content[:length])
    whole, unended = (Path(smiled(cli, name)["output"]) for name in ("whole.jpg", "unended.jpg"))
    assert unended.read_bytes() == whole.read_bytes()
    assert "truncated" in cli("cut.jpg", *SMILE)[1][0]


@pytest.mark.parametrize(
    ("name", "options"), [("a.webp", {"lossless": True}), ("a.webp", {}), ("a.png", {})]
)
def test_an_animation_keeps_its_timing(cli, frame, name, options):
    first, *others = (Image.fromarray(np.roll(frame, shift, 1)) for shift in range(3))
    timing = {"duration": [40, 200, 80], "loop": 2}
    first.save(name, save_all=True, append_images=others, **timing, **options)
    result = smiled(cli, name)
    assert (result["frames"], result["notes"]) == (3, [])
    with Image.open(result["output"]) as image:
        shown = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(image)
        ]
        assert ([duration for _, duration in shown], image.info["loop"]) == ([40, 200, 80], 2)
    last = np.roll(frame, 2, 1)
    assert psnr(shown[2][0][CHEST], last[CHEST]) > (28 if name == "a.webp" and not options else 99)


@pytest.mark.parametrize("name", ["a.tif", "a.heic"])
def test_every_page_is_edited(cli, frame, name):
    Image.fromarray(frame).save(name, save_all=True, append_images=[Image.fromarray(frame[:280])])
    with Image.open(smiled(cli, name)["output"]) as image:
        pages = [np.array(page) for page in ImageSequence.Iterator(image)]
    assert [len(page) for page in pages] == [300, 280]
    assert all(worst(page[MOUTH], frame[MOUTH]) > 40 for page in pages)


def test_a_jpeg_keeps_its_xmp_iptc_exif_and_comment(cli, frame):
    options = {"xmp": XMP, "exif": camera_exif(), "comment": "hello", "dpi": (300, 300)}
    Path("a.jpg").write_bytes(encoded(frame, extra=photoshop({0x404: IPTC}), **options))
    for target in ("b.jpg", "b.tif"):
        notes = smiled(cli, "a.jpg", "-o", target)["notes"]
        with Image.open(target) as image:
            assert (image.info["xmp"], image.info["dpi"]) == (XMP, (300, 300))
            assert has_camera_exif(image)
            assert IptcImagePlugin.getiptcinfo(image) == {
                (2, 116): b"(c) Studio",
                (2, 25): b"birthday",
            }
            assert (image.info.get("comment") == b"hello") != any("comment" in n for n in notes)
    assert "left out: its IPTC" in smiled(cli, "a.jpg", "-o", "b.webp")["notes"]


def test_a_png_keeps_its_text_and_its_colour_tags(cli, frame):
    chunks = PngInfo()
    chunks.add_text("parameters", "a prompt")
    chunks.add_itxt("Author", "写真", zip=True)
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    chunks.add(b"gAMA", (45455).to_bytes(4))
    Image.fromarray(frame).save("a.png", pnginfo=chunks)
    result = smiled(cli, "a.png")
    with Image.open(result["output"]) as image:
        assert (image.text, image.info["gamma"]) == (Image.open("a.png").text, 0.45455)
    assert b"cICP\x0c\x0d\x00\x01" in Path(result["output"]).read_bytes() and not result["notes"]
    assert "colour tags" in smiled(cli, "a.png", "-o", "b.jpg")["notes"][0]


def test_a_tiff_keeps_its_exif_and_compression(cli, frame):
    Image.fromarray(frame).save("a.tif", exif=camera_exif())
    Image.fromarray(frame).save("lzw.tif", compression="tiff_lzw", artist="a studio")
    with Image.open(smiled(cli, "a.tif")["output"]) as image:
        assert has_camera_exif(image) and image.info["compression"] == "raw"
    with Image.open(smiled(cli, "lzw.tif")["output"]) as image:
        assert (image.info["compression"], image.tag_v2[315]) == ("tiff_lzw", "a studio")
        assert worst(np.array(image)[CHEST], frame[CHEST]) == 0


def test_what_is_behind_a_jpeg_is_named_and_left_out(cli, frame):
    Path("motion.jpg").write_bytes(encoded(frame) + b"\0\0\0\x18ftypmp42" + bytes(range(200)))
    two = encoded(frame, "MPO", save_all=True, append_images=[Image.fromarray(frame)])
    Path("two.jpg").write_bytes(two)
    for name, words in {"motion.jpg": "motion photo", "two.jpg": "further pictures"}.items():
        result = smiled(cli, name)
        content = Path(result["output"]).read_bytes()
        assert words in result["notes"][0]
        assert content.count(b"\xff\xd8") == 1 and content.endswith(b"\xff\xd9")


def test_a_heics_auxiliary_picture_is_named(cli, frame):
    content = encoded(np.dstack([frame, noise(300, 256)]), "HEIF")
    alpha, other = b"urn:mpeg:hevc:2015:auxid:1", b"urn:example:2015:gainmap:1"
    assert alpha in content
    Path("a.heic").write_bytes(content.replace(alpha, other))
    assert smiled(cli, "a.heic")["notes"] == [f"left out: its auxiliary picture {other.decode()}"]


def test_previews_show_the_edit_and_move_nothing(cli, frame):
    preview = encoded(frame[::2, ::2], quality=90)
    second_table = struct.pack(">HHHIIHHIII", 2, 0x201, 4, 1, 44, 0x202, 4, 1, len(preview), 0)
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHI", 8, 0, 14) + second_table + preview
    resources = photoshop({0x404: IPTC, 0x40C: bytes(28) + preview})
    Path("a.jpg").write_bytes(encoded(frame, exif=exif, extra=resources))
    result = smiled(cli, "a.jpg")
    with Image.open(result["output"]) as image:
        assert image.info["exif"][:50] == exif[:50] and not result["notes"]
        edited = np.array(image)[::2, ::2][62:75, 57:78]
        for content in image.info["exif"][50:], image.info["photoshop"][0x40C][28:]:
            shown = np.array(Image.open(io.BytesIO(content)))[62:75, 57:78]
            assert psnr(shown, edited) > psnr(shown, frame[::2, ::2][62:75, 57:78]) + 2
    Path("b.jpg").write_bytes(encoded(frame, xmp=b"<xmpGImg:image>/9j/4AAQ</xmpGImg:image>"))
    assert "preview of the unedited picture" in smiled(cli, "b.jpg")["notes"][0]


def tags_of(path):
    """As FFmpeg reads them from the coded picture."""
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    return frame.format.components[0].bits, frame.color_primaries, frame.color_trc


@pytest.mark.parametrize(
    ("name", "tags"), [("a.heic", (10, 9, 16)), ("a.heic", (8, 12, 13)), ("a.avif", (10, 9, 16))]
)
def test_wide_and_hdr_pictures_keep_their_tags_and_colours(cli, frame, name, tags):
    bits, primaries, transfer = tags
    picture = np.interp(frame, (0, 255), (51, 148)).astype(np.uint8) if transfer == 16 else frame
    if name == "a.heic":
        mode, values = ("RGB;16", picture * np.uint16(257)) if bits > 8 else ("RGB", picture)
        colours = {"color_primaries": primaries, "transfer_characteristics": transfer}
        pillow_heif.encode(mode, (256, 300), values.tobytes(), name, quality=70, **colours)
    else:
        with av.open(name, "w") as container:
            track = container.add_stream("libsvtav1", width=256, height=300, pix_fmt="yuv420p10le")
            coder = track.codec_context
            coder.color_primaries, coder.color_trc, coder.colorspace = primaries, transfer, 9
            container.mux(track.encode(as_frame(picture, "yuv420p10le", (9, 1))) + track.encode())
    result = smiled(cli, name)
    assert tags_of(result["output"]) == tags_of(name) == tags and not result["notes"]
    before, after = (np.array(Image.open(path)) for path in (name, result["output"]))
    assert worst(after[CHEST].mean((0, 1)), before[CHEST].mean((0, 1))) < 1
    assert worst(after[MOUTH], before[MOUTH]) > 15
    if transfer == 16:
        assert after[MOUTH].max() <= 148 + 8  # the teeth do not glow
        assert "cannot hold HDR" in cli(name, "-o", "b.jpg", *SMILE)[1][0]


def test_teeth_are_not_grey_in_a_bright_hdr_picture(cli, frame):
    (chunks := PngInfo()).add(b"cICP", bytes([9, 16, 0, 1]))
    Image.fromarray(frame[:190]).save("plain.png")
    Image.fromarray(frame[:190]).save("hdr.png", pnginfo=chunks)
    plain, hdr = (np.array(Image.open(smiled(cli, n)["output"])) for n in ("plain.png", "hdr.png"))
    assert hdr[MOUTH].min(axis=2).max() > 0.9 * plain[MOUTH].min(axis=2).max() > 160


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_stay(cli, frame, name, channels):
    bgra = np.dstack([frame[..., ::-1], noise(300, 256)])[..., :channels]
    deep = np.squeeze(bgra * np.uint16(256) + noise(*bgra.shape))
    cv2.imwrite(name, deep)
    result = smiled(cli, name)
    after = cv2.imread(result["output"], cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(after[CHEST], deep[CHEST], strict=True)
    assert worst(after[MOUTH], deep[MOUTH]) > 5000 and not result["notes"]
    assert smiled(cli, name, "--rgb")["notes"][-1] == "it is written with 8 bits, not 16"


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_png_keeps_sixteen_bits(tmp_path, orientation):
    exif, deep = Image.Exif(), noise(6, 9, 3) * np.uint16(256) + np.uint16(7)
    exif[0x0112] = orientation
    block = [np.frombuffer(exif.tobytes()[6:], np.uint8)]
    cv2.imwriteWithMetadata(str(tmp_path / "a.png"), deep, [cv2.IMAGE_METADATA_EXIF], block)
    shown = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, shown, strict=True)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.webp", "RGB", {"lossless": True}),
        ("a.jpg", "L", {}),
        ("a.png", "LA", {}),
        ("a.tif", "CMYK", {}),
        ("a.jpg", "CMYK", {}),
    ],
)
def test_the_mode_and_losslessness_stay(cli, frame, name, mode, options):
    Image.fromarray(frame).convert(mode).save(name, **options)
    result = smiled(cli, name)
    before, after = Image.open(name), Image.open(result["output"])
    assert after.mode == mode and not result["notes"]
    before, after = np.array(before), np.array(after)
    assert psnr(after[CHEST], before[CHEST]) > (45 if name == "a.jpg" else 99)
    assert worst(after[MOUTH], before[MOUTH]) > 40


def test_a_grey_drawing_may_gain_colour(cli):
    Image.fromarray(255 * (noise(64, 64) > 30).astype(np.uint8)).save("a.png")
    assert cli("a.png", "--model", "sketches", "--domain", "shoe")[0] == 0
    assert Image.open("translated/a.png").mode == "RGB" and "RGB, not in grey" in cli.stderr


@pytest.mark.parametrize(
    ("name", "quality"),
    [("a.jpg", 75), ("a.jpg", 98), ("a.heic", 45), ("a.heic", 70), ("a.webp", 70), ("a.avif", 55)],
)
def test_the_file_keeps_about_its_size(cli, portrait, name, quality):
    Image.fromarray(np.vstack([portrait, portrait[400:]])).save(name, quality=quality)
    assert 0.85 < growth(smiled(cli, name)) < 1.45
    if quality < 90:
        assert growth(smiled(cli, name, "--picture-quality", 95)) > 1.8


def test_json_has_an_entry_for_each_file_and_the_summary_names_those_with_no_face(cli, frame):
    Path("in").mkdir()
    Path("out").mkdir()
    for name in ("in/face.png", "in/done.png", "out/done.png"):
        Image.fromarray(frame).save(name)
    for name in ("in/a.png", "in/b.png"):
        Image.fromarray(frame).quantize().save(name)
    Image.fromarray(noise(64, 64, 3)).save("in/wall.png")
    Path("in/empty.png").touch()
    status, _, printed = cli("in", "-o", "out", "--json", *SMILE)
    results = {Path(entry["input"]).stem: entry for entry in json.loads(printed)["results"]}
    assert {name: (entry["status"], entry["faces"]) for name, entry in results.items()} == {
        **dict.fromkeys(["a", "b", "face"], ("written", 1)),
        **{"done": ("skipped", 0), "wall": ("copied", 0), "empty": ("failed", 0)},
    }
    assert status == 1 and "not a picture" in results["empty"]["error"]
    assert "none at all in in/wall.png\n" in cli.stderr
    for name in "ab":
        assert f"in/{name}.png: it is written in RGB, not in a palette" in cli.stderr
