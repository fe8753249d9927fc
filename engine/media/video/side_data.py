"""What travels beside a frame's pixels: HDR10's static metadata, and the names of the rest."""

import av
import numpy as np
from av.sidedata.sidedata import Type as SideData

# They describe how this one stream was coded.
OF_THE_CODING = "SEI_UNREGISTERED", "PANSCAN", "GOP_TIMECODE", "FILM_GRAIN_PARAMS"
NAMES = {
    "MASTERING_DISPLAY_METADATA": "HDR mastering display",
    "CONTENT_LIGHT_LEVEL": "HDR light level",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "DOVI_METADATA": "Dolby Vision metadata",
    "A53_CC": "closed captions",
    "DISPLAYMATRIX": "rotation",
    "SPHERICAL": "360° projection",
    "STEREO3D": "stereo layout",
    "ICC_PROFILE": "colour profile",
}


def side_data_names(frame: av.VideoFrame) -> set[str]:
    kinds = {kind.name for kind in frame.side_data} - {*OF_THE_CODING}
    return {NAMES.get(kind, kind.lower().replace("_", " ")) for kind in kinds}


def with_hdr10(options: dict[str, str], encoder: str, frame: av.VideoFrame) -> dict[str, str]:
    """The encoders want it before the first frame, as text, each in its own units."""
    is_av1, settings = encoder == "libsvtav1", []
    if encoder not in ("libx264", "libx265", "libsvtav1"):
        return options
    if display := frame.side_data.get(SideData.MASTERING_DISPLAY_METADATA):
        ratios = np.frombuffer(bytes(display), np.int32)[:20].reshape(10, 2)
        values = ratios[:, 0] / np.maximum(ratios[:, 1], 1)
        if not is_av1:
            values = np.rint(values * ([50_000] * 8 + [10_000] * 2)).astype(np.int64)
        pattern = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
        name = "master-display" if encoder == "libx265" else "mastering-display"
        settings.append(f"{name}={pattern.format(*values)}")
    if light := frame.side_data.get(SideData.CONTENT_LIGHT_LEVEL):
        name = {"libx264": "cll", "libx265": "max-cll", "libsvtav1": "content-light"}[encoder]
        settings.append("{}={},{}".format(name, *np.frombuffer(bytes(light), np.uint32)))
    if not settings:
        return options
    key = f"{encoder.removeprefix('lib')}-params"
    return options | {key: ":".join(filter(None, [options.get(key), *settings]))}
