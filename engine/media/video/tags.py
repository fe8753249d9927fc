"""A video's tags, and the muxer's options that keep them and the file's other habits."""

import io
from pathlib import Path
from typing import Any

import av
from PIL import Image

from engine.media.formats import QUICKTIME

# These describe how one file was written, and a muxer writes its own.
OF_THE_WRITER = {
    *("major_brand", "minor_version", "compatible_brands", "encoder", "vendor_id", "handler_name"),
    *("duration", "alpha_mode", "software", "bps", "number_of_frames", "number_of_bytes"),
    *("_statistics_tags", "_statistics_writing_app", "_statistics_writing_date_utc"),
    *("product_version_num", "toolkit_version_num", "material_package_umid", "file_package_umid"),
}
HEAD_BYTES = 4096
PLAYS_ONCE = -1


def own_tags(owner: Any) -> dict[str, str]:
    """Those of a container or a track."""
    return {
        # A file with keys has its time twice, and FFmpeg joins the two.
        key: value.partition(";")[0] if key == "creation_time" else value
        for key, value in owner.metadata.items()
        if key.lower().removesuffix("-eng") not in OF_THE_WRITER
        and (key, value) != ("language", "und")
        and not (key == "location-eng" and "location" in owner.metadata)
    }


def handler_of(track: Any) -> dict[str, str]:
    """Editors show it as the track's name, though muxers make one up where there is none."""
    return {key: value for key, value in track.metadata.items() if key.lower() == "handler_name"}


def muxer_options(muxer: str, path: Path, source: Any) -> tuple[dict[str, str], list[str]]:
    """Those for a copy of the container `source`, which was read from `path`; and any notes."""
    if muxer == "gif" and source.format.name == "gif":
        with Image.open(path, formats=["GIF"]) as image:
            notes = ["left out: its comment"] * ("comment" in image.info)
            return {"loop": str(image.info.get("loop", PLAYS_ONCE))}, notes
    if muxer not in QUICKTIME:
        return {}, []
    flags = ["faststart"] * _has_index_first(path, source)
    flags += ["use_metadata_tags"] * _needs_keys(muxer, source)
    return ({"movflags": "+".join(flags)} if flags else {}), []


def _has_index_first(path: Path, source: Any) -> bool:
    if "mov" not in source.format.name:
        return False
    with path.open("rb") as file:
        return b"moov" in file.read(HEAD_BYTES).partition(b"mdat")[0]


def _needs_keys(muxer: str, source: Any) -> bool:
    """Keys can hold any tag, but fewer players show them than the usual atoms."""
    tags = own_tags(source)
    names = {key.lower() for key in tags}
    if "mov" not in source.format.name:
        names.discard("timecode")  # which becomes a track
    if not names:
        return False
    with av.open(file := io.BytesIO(), "w", muxer) as trial:
        trial.metadata.update(tags)
        trial.add_stream("aac")
        trial.start_encoding()
    with av.open(io.BytesIO(file.getvalue()), "r", "mov") as written:
        return not names <= written.metadata.keys()
