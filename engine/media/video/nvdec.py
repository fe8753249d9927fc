"""Decodes on an NVIDIA GPU, to the frames that the software decoder would give."""

from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from engine.errors import InputError
from engine.media.video.containers import reason
from engine.media.video.frames import convert

TAGS = "color_primaries", "color_trc", "colorspace", "color_range"


def hardware_decoder(name: str) -> Any:
    try:
        hardware = HWAccel("cuda", allow_software_fallback=False)
        decoder = av.CodecContext.create(name, "r", hardware)
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"cannot decode with NVDEC: {reason(error)}") from error
    if not decoder.is_hwaccel:
        raise InputError(f"NVDEC cannot decode {name}")
    return decoder


class Nvdec:
    """A decoder of its own. The container's is dav1d for AV1, which has no hardware path."""

    def __init__(self, stream: av.VideoStream) -> None:
        own: Any = stream.codec_context
        self.decoder, self._format = hardware_decoder(own.codec.canonical_name), own.pix_fmt
        for field in ("extradata", "width", "height", *TAGS):
            setattr(self.decoder, field, getattr(own, field))
        # What the container says of every frame, such as its rotation.
        self._side_data = []
        for kind, content in own.coded_side_data.items():
            entry = PacketSideData(packet_sidedata_type_from_literal(kind), len(content))  # type: ignore[call-arg]
            entry.update(content)
            self._side_data.append(entry)

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        """NVDEC gives NV12, P010 or 16 bits, from which the video's own depth cannot be told."""
        for entry in self._side_data if packet is not None else ():
            packet.set_sidedata(entry)
        frames = self.decoder.decode(packet)
        return [convert(frame, self._format or frame.format.name) for frame in frames]
