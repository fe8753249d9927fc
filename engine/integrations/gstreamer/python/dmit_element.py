"""The `dmit` element: a video filter that edits each buffer in place, so its timestamps stay."""

from collections.abc import Iterator
from contextlib import ExitStack
from threading import Lock
from typing import Any

import gi
import numpy as np

for _library in ("Gst", "GstBase", "GstVideo"):
    gi.require_version(_library, "1.0")

from gi.repository import GLib, GObject, Gst, GstBase, GstVideo  # noqa: E402

from engine.errors import EngineError, one_line  # noqa: E402
from engine.translator import Surface, Translator  # noqa: E402

Gst.init(None)

CAPS = Gst.Caps.from_string("video/x-raw, format={ NV12, P010_10LE, RGB }")
MATRICES = {GstVideo.VideoColorMatrix.BT601: "bt601", GstVideo.VideoColorMatrix.BT2020: "bt2020"}
TRANSFERS = {
    GstVideo.VideoTransferFunction.SMPTE2084: "pq",
    GstVideo.VideoTransferFunction.ARIB_STD_B67: "hlg",
}
AT_START = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_READY
ANY_TIME = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_PLAYING | Gst.PARAM_CONTROLLABLE
SETTINGS = {"model": "faces", "backend": "auto", "precision": "auto", "face-detector": None}
EDIT = {"domain": None, "text": None, "style": "keep", "select": "all"}


class Dmit(GstBase.BaseTransform):  # type: ignore[misc]
    __gstmetadata__ = (
        "DMIT",
        "Filter/Effect/Video",
        "Redraws video in another domain",
        "DMIT engine",
    )
    __gsttemplates__ = tuple(
        Gst.PadTemplate.new(name, direction, Gst.PadPresence.ALWAYS, CAPS)
        for name, direction in (("src", Gst.PadDirection.SRC), ("sink", Gst.PadDirection.SINK))
    )
    __gproperties__ = {
        name: (str, name, f"As --{name} of engine.run", default, flags)
        for defaults, flags in ((SETTINGS, AT_START), (EDIT, ANY_TIME))
        for name, default in defaults.items()
    } | {
        "seed": (int, "seed", "For random styles; -1 for none", -1, GLib.MAXINT, -1, ANY_TIME),
        "strength": (float, "strength", "At 0, frames pass with no inference", 0, 2, 1, ANY_TIME),
    }

    def __init__(self) -> None:
        super().__init__()
        self.set_qos_enabled(True)  # frames that a sink would find late are dropped unedited
        self._values: dict[str, Any] = SETTINGS | EDIT | {"seed": -1, "strength": 1.0}
        self._changed, self._lock, self._opened = set[str](), Lock(), ExitStack()

    def do_get_property(self, spec: Any) -> Any:
        return self._values[spec.name]

    def do_set_property(self, spec: Any, value: Any) -> None:
        with self._lock:
            if spec.name in ("domain", "text") and value:  # each takes the other's place
                self._values["domain"] = self._values["text"] = None
            self._values[spec.name] = value
            self._changed.add(spec.name)

    def do_start(self) -> bool:
        settings = {name.replace("-", "_"): self._values[name] for name in SETTINGS}
        try:
            translator = self._opened.enter_context(Translator(**settings))
            self._stream = translator.stream(
                self._frames(),
                live=True,
                strength=lambda _: self._values["strength"],
                **self._take_changes(*EDIT, "seed"),
            )
        except EngineError as error:
            self._opened.close()
            self._report(Gst.MessageType.ERROR, error)
            return False
        self._opened.callback(self._stream.close)
        return True

    def do_stop(self) -> bool:
        self._opened.close()
        return True

    def do_set_caps(self, caps: Any, _: Any) -> bool:
        self._info = GstVideo.VideoInfo.new_from_caps(caps)
        return True

    def do_transform_ip(self, buffer: Any) -> Any:
        seconds = self.segment.to_stream_time(Gst.Format.TIME, buffer.pts)
        if seconds != Gst.CLOCK_TIME_NONE:
            self.sync_values(seconds)
        try:
            if changes := self._take_changes():
                self._stream.update(**changes)
        except EngineError as error:  # a broadcast goes on, with the edit that it had
            self._report(Gst.MessageType.WARNING, error)
        try:
            with buffer.map(Gst.MapFlags.READ | Gst.MapFlags.WRITE) as mapped:
                self._edit(mapped.data, GstVideo.buffer_get_video_meta(buffer) or self._info)
        except EngineError as error:
            self._report(Gst.MessageType.ERROR, error)
            return Gst.FlowReturn.ERROR
        return Gst.FlowReturn.OK

    def _edit(self, memory: memoryview, layout: Any) -> None:
        info, name = self._info, self._info.finfo.name
        width, height = info.width, info.height
        if name == "RGB":
            strides = layout.stride[0], 3, 1
            self._frame: Any = np.ndarray(
                (height, width, 3), "u1", memory, layout.offset[0], strides
            )
            self._frame[...] = next(self._stream)
        else:
            kind = np.dtype("u1" if name == "NV12" else "<u2")
            width, height = width // 2 * 2, height // 2 * 2  # an odd last line is left as it is
            luma, chroma = (
                np.ndarray((rows, width), kind, memory, offset, (stride, kind.itemsize))
                for rows, offset, stride in zip(
                    (height, height // 2), layout.offset, layout.stride, strict=False
                )
            )
            self._frame = Surface(
                np.concatenate([luma, chroma]),
                MATRICES.get(info.colorimetry.matrix, "bt709"),
                info.colorimetry.range == GstVideo.VideoColorRange(1),
                TRANSFERS.get(info.colorimetry.transfer, "sdr"),
            )
            luma[...], chroma[...] = np.split(next(self._stream).data, [height])
        self._frame = None

    def _frames(self) -> Iterator[Any]:
        while True:
            yield self._frame

    def _take_changes(self, *also: str) -> dict[str, Any]:
        with self._lock:
            names, self._changed = {*self._changed, *also} & {*EDIT, "seed"}, set()
            changes = {name: self._values[name] for name in names}
        if changes.get("seed") == -1:
            changes["seed"] = None
        if str(changes.get("select")).isdecimal():
            changes["select"] = int(changes["select"])
        return changes

    def _report(self, kind: Any, error: Exception) -> None:
        domain, code = Gst.StreamError.quark(), Gst.StreamError.FAILED
        self.message_full(kind, domain, code, one_line(error), None, "dmit", "", 0)


GObject.type_register(Dmit)
__gstelementfactory__ = "dmit", Gst.Rank.NONE, Dmit
