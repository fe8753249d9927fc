"""The address of a live source or sink. It may hold a password, so only its host is ever shown."""

import re
from dataclasses import dataclass, field
from typing import Self

from engine.errors import UsageError

# FFmpeg's muxer for each protocol that can be sent to.
SINKS = {"rtmp": "flv", "rtmps": "flv", "rtsp": "rtsp", "tcp": "mpegts", "udp": "mpegts"}
SOURCES = *SINKS, "rtsps", "rtp", "http", "https"
CAMERAS = "v4l2", "avfoundation", "dshow"  # FFmpeg's names, on Linux, macOS and Windows
URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.DOTALL)
HOST = re.compile(r"([\w.-]*|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")


@dataclass(frozen=True)
class Address:
    scheme: str  # a protocol, or one of CAMERAS
    name: str = field(repr=False)  # as FFmpeg takes it

    @classmethod
    def of_source(cls, text: str) -> Self:
        camera, _, name = ("v4l2", "", text) if text.startswith("/dev/") else text.partition(":")
        if camera in CAMERAS and name and not URL.match(text):
            return cls(camera, name)
        cameras = "/dev/video0, avfoundation:NAME or dshow:NAME"
        return cls._of_url(text, SOURCES, f"a source is a camera ({cameras}), or")

    @classmethod
    def of_sink(cls, text: str) -> Self:
        return cls._of_url(text, tuple(SINKS), "a sink is")

    @classmethod
    def _of_url(cls, text: str, schemes: tuple[str, ...], subject: str) -> Self:
        if not (match := URL.fullmatch(text)) or match[1].lower() not in schemes:
            raise UsageError(f"{subject} a URL that begins with {'://, '.join(schemes)}://")
        return cls(match[1].lower(), f"{match[1].lower()}://{match[2]}")

    @property
    def is_camera(self) -> bool:
        return self.scheme in CAMERAS

    def __str__(self) -> str:
        return self.name if self.is_camera else without_secrets(self.name)


def without_secrets(word: str) -> str:
    """A URL in `word` keeps only its host and port: a path or a query may be a stream's key."""
    if not (match := URL.search(word)):
        return word
    authority, *rest = re.split(r"[/?#]", match[2], maxsplit=1)
    host = authority.rpartition("@")[2]
    # With an @ further on, what looks like the host may be the start of a password.
    is_host = HOST.fullmatch(host) and "@" not in "".join(rest)
    shown = host + "/..." * any(rest) if is_host else "..."
    return f"{word[: match.start()]}{match[1]}://{shown}"
