"""Whatever ffprobe or Pillow reports of a file is the same afterwards, or the run has named it."""

import io
from fractions import Fraction

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from engine.cli.files import FileJob
from engine.cli.outcome import Listener
from engine.cli.plan import make_plan
from engine.media.formats import VideoSettings
from engine.media.images import PictureSettings
from tests.clips import ffmpeg, ffprobe, needs_ffmpeg
from tests.helpers import noise

pillow_heif.register_heif_opener()

DEPTHS = {
    "libx264": ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le"],
    "libx265": ["yuv420p", "yuv420p10le", "yuv422p10le"],
    "libvpx-vp9": ["yuv420p", "yuv420p10le"],
    "prores_ks": ["yuv422p10le"],
    "ffv1": ["yuv420p", "yuv444p16le", "bgr0"],
    "mpeg4": ["yuv420p"],
    "mpeg2video": ["yuv420p", "yuv422p"],
    "mjpeg": ["yuvj422p"],
}
CODECS = {
    "mp4": ["libx264", "libx265", "libvpx-vp9", "mpeg4"],
    "mov": ["libx264", "libx265", "prores_ks", "mjpeg"],
    "mkv": list(DEPTHS),
    "webm": ["libvpx-vp9"],
    "avi": ["mpeg4", "ffv1", "mjpeg"],
    "ts": ["libx264", "libx265", "mpeg2video"],
}
COLOURS = [("bt709",) * 3, ("bt2020", "smpte2084", "bt2020nc"), ("bt470bg", "gamma28", "bt470bg")]
WORDS = st.text("ab é写=;:'", min_size=1, max_size=8).map(lambda text: f"x{text}x")
TAGS = st.dictionaries(st.sampled_from(["title", "copyright", "comment", "com.example.key"]), WORDS)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MODES = {"jpg": ["RGB", "L", "CMYK"], "png": ["RGB", "RGBA", "L", "LA", "I;16", "P"]}
MODES |= {"tif": ["RGB", "RGBA", "L", "I;16", "CMYK"], "webp": ["RGB", "RGBA"], "bmp": ["RGB", "L"]}
MODES |= {"heic": ["RGB", "RGBA", "L", "I;16"], "avif": ["RGB", "RGBA"]}

# These follow from encoding again, or say which program did it.
FREE = {
    *("filename", "size", "bit_rate", "max_bit_rate", "extradata_size", "level", "refs", "id"),
    *("has_b_frames", "encoder", "software", "major_brand", "minor_version", "compatible_brands"),
    *("vendor_id", "handler_name", "duration_ts", "time_base", "start_pts", "probe_score"),
    *("codec_tag", "codec_tag_string", "bits_per_raw_sample", "nb_frames", "max_bitrate"),
    *("buffer_size", "vbv_delay", "coded_width", "coded_height", "chroma", "nclx_profile"),
}
# The words by which a run names a difference in each of ffprobe's or Pillow's fields.
NAMED_BY = {
    **dict.fromkeys(["codec_name", "codec_long_name", "profile"], "its codec"),
    **{"pix_fmt": "pixel format", "color_range": "colour range", "color_space": "colour matrix"},
    **{"color_transfer": "transfer function", "color_primaries": "colour primaries"},
    **{"mode": "it is written", "icc_profile": "colour profile", "dpi": "resolution"},
    **{"exif": "EXIF", "xmp": "XMP", "bit_depth": "bits"},
}


@st.composite
def videos(draw):
    ending = draw(st.sampled_from(list(CODECS)))
    codec = draw(st.sampled_from(CODECS[ending]))
    options = ["-c:v", codec, "-pix_fmt", draw(st.sampled_from(DEPTHS[codec]))]
    if draw(st.booleans()) and "bgr0" not in options:
        primaries, transfer, matrix = draw(st.sampled_from(COLOURS))
        options += ["-color_primaries", primaries, "-color_trc", transfer, "-colorspace", matrix]
    for key, value in draw(TAGS).items():
        options += ["-metadata", f"{key}={value}"]
    extras = [["-an"], ["-metadata:s:a", "language=fra"], ["-metadata:s:v", "title=front"]]
    if ending in ("mp4", "mov"):
        extras += [["-timecode", "01:02:03:04"], ["-movflags", "use_metadata_tags"]]
        extras += [["-aspect", "2"]]
    for extra in draw(st.lists(st.sampled_from(extras), unique_by=str)):
        options += extra

    def write(path):
        sources = "-f", "lavfi", "-i", "testsrc2=s=64x48", "-f", "lavfi", "-i", "sine=r=48000"
        ffmpeg(*sources, "-t", 0.4, *options, path)

    return ending, options, write


@st.composite
def pictures(draw):
    ending = draw(st.sampled_from(list(MODES)))
    mode, exif = draw(st.sampled_from(MODES[ending])), Image.Exif()
    exif.update({0x010F: "a camera", 0x8298: "(c) a studio"})
    offered = {"exif": exif.tobytes(), "xmp": f"<x>{draw(WORDS)}</x>".encode(), "dpi": (240, 240)}
    offered |= {"comment": b"a remark", "lossless": True, "progressive": True}
    offered |= {"icc_profile": PROFILE} if mode.startswith("RGB") else {}
    options = {key: offered[key] for key in draw(st.sets(st.sampled_from(list(offered))))}

    def write(path):
        grey = noise(48, 64) * np.uint16(257)
        image = Image.fromarray(grey if mode == "I;16" else noise(48, 64, 4))
        (image if mode == "I;16" else image.convert(mode)).save(path, **options)

    return ending, (mode, sorted(options)), write


def flat(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            k: v for key, item in items for k, v in flat(item, (*path, str(key).lower())).items()
        }
    return {} if path[-1] in FREE or FREE & {*path} else {path: value}


def reported(path):
    if path.suffix[1:] in CODECS:
        probed = ffprobe(path, "-show_chapters")
        probed["streams"][0].setdefault("sample_aspect_ratio", "1:1")  # as every player takes it
        probed["streams"][0].pop("display_aspect_ratio", None)  # which follows from that
        return flat(probed)
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        image.load()
        tags = {tag: image.getexif().get(tag) for tag in (0x010F, 0x8298)}
        layout = {"format": image.format, "mode": image.mode, "shape": image.size}
        return flat(image.info | layout | {"exif": str(tags), "thumbnails": None})


def is_same(key, old, new):
    if key in ("duration", "start_time") and old and new:  # muxers count a codec's delay otherwise
        old, new = (float(str(time).rpartition(":")[2]) for time in (old, new))
        return abs(old - new) < 0.041
    if key == "avg_frame_rate" and new and "0/0" not in (old, new):
        return Fraction(old) == Fraction(new)
    return old == new or old is None


@needs_ffmpeg
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=80)
@given(case=st.one_of(videos(), pictures()))
def test_every_difference_is_named(seasons, tmp_path_factory, case):
    ending, _, write = case
    folder = tmp_path_factory.mktemp("round-trip")
    write(source := folder / f"a.{ending}")
    job = FileJob(seasons, {"domain": "winter"}, VideoSettings(), PictureSettings())
    (move,) = make_plan([source], folder / "out", overwrite=False).moves
    (outcome,) = job.run([move], Listener(lambda _: None))
    assert (outcome.status, outcome.error) == ("written", None)
    before, after, notes = reported(source), reported(move.target), " ".join(outcome.notes)
    changed = {
        path: (old, after.get(path))
        for path, old in before.items()
        if not is_same(path[-1], old, after.get(path))
    }
    assert not {p: v for p, v in changed.items() if NAMED_BY.get(p[-1], p[-1]) not in notes}
