"""Times the main job on a GPU: `faces` on a 1080p close-up, with faces that the engine finds.

It runs in a process of its own, and prints a line of JSON as each case is done.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.scenes import SCENES, Scene, as_nv12, footage, there_and_back
from engine import EngineError, Surface, Translator
from engine.errors import one_line

CLIPS, DISTINCT_FRAMES, CHECKED_FRAMES = 8, 60, 8
LEAST_DECIBELS = 40.0  # against the host's path in FP32, where either changed the picture

ON_DEVICE, FROM_HOST = "NV12 on the device, frames/s", "NV12 from the host, frames/s"
MANY, LIVE = f"{CLIPS} clips on the device, frames/s", "live on the device, ms a frame"
NVDEC, FILES = "decoded by NVDEC, frames/s", "file to file, share of the codec's rate"
H100_TARGETS = {ON_DEVICE: 1500, FROM_HOST: 600, MANY: 3000, LIVE: 5, FILES: 0.8}


@dataclass(frozen=True)
class Result:
    backend: str
    case: str
    value: float = 0.0
    stages: dict[str, float] = field(default_factory=dict)  # the host's milliseconds a frame
    skipped: str | None = None
    failure: str | None = None


@dataclass
class MainJob:
    translator: Translator
    detector: str
    scene: Scene = SCENES["1080p-close-up"]
    count: int = 960  # frames a clip
    device: str = "cuda"

    def __post_init__(self) -> None:
        self._on_host = list(map(as_nv12, footage(self.scene, min(self.count, DISTINCT_FRAMES))))
        self._on_device = [
            replace(surface, data=torch.tensor(surface.data, device=self.device))
            for surface in self._on_host
        ]

    def results(self, backend: str) -> Iterator[Result]:
        host, device = (there_and_back(s, self.count) for s in (self._on_host, self._on_device))
        cases: dict[str, tuple[Callable[[], float], str | None]] = {
            ON_DEVICE: (lambda: self._checked_rate(device), None),
            FROM_HOST: (lambda: self._checked_rate(host), None),
            MANY: (lambda: self._rate(lambda: device, CLIPS), None),
            LIVE: (lambda: 1000 / self._rate(lambda: device[: self.count // 4], live=True), None),
            NVDEC: (self._rate_from_nvdec, "PyNvVideoCodec"),
            FILES: (self._share_of_codec, "av"),
        }
        for case, (measure, library) in cases.items():
            self._stages: dict[str, float] = {}
            if library and not find_spec(library):
                yield Result(backend, case, skipped=f"needs {library}")
                continue
            try:
                yield Result(backend, case, measure(), self._stages)
            except Exception as error:  # a case that fails is a result too
                yield Result(backend, case, failure=one_line(error)[:200])

    def _rate(
        self, frames: Callable[[], Iterable[Any]], clips: int = 1, live: bool = False
    ) -> float:
        """The first of two runs compiles. A result is complete when it is handed back."""

        def edit(_: int) -> int:
            results = self.translator.translations(frames(), domain="smile", live=live)
            if not all(edited := [result.changed for result in results]):
                raise EngineError(f"only {sum(edited)} of {len(edited)} frames were edited")
            return len(edited)

        for _ in range(2):
            self.translator.stopwatch.take()
            with ThreadPoolExecutor(clips) as threads:
                start = time.perf_counter()
                count = sum(threads.map(edit, range(clips)))
                seconds = time.perf_counter() - start
        self._stages = {k: 1000 * v / count for k, v in self.translator.stopwatch.take().items()}
        return count / seconds

    def _checked_rate(self, frames: list[Surface]) -> float:
        originals = there_and_back(self._on_host, min(self.count, CHECKED_FRAMES))
        with Translator(backend="onnxruntime", face_detector=self.detector) as host:
            expected = np.array([s.data for s in host.stream(originals, domain="smile")], float)
        results = self.translator.stream(frames[: len(originals)], domain="smile")
        ours = np.array([torch.as_tensor(surface.data).cpu().numpy() for surface in results])
        before = np.array([surface.data for surface in originals])
        error = np.mean((ours - expected)[(ours != before) | (expected != before)] ** 2)
        if not (decibels := 10 * np.log10(255**2 / max(error, 1e-10))) >= LEAST_DECIBELS:
            raise EngineError(f"the edit is only {decibels:.1f} dB from the host's")
        return self._rate(lambda: frames)

    def _rate_from_nvdec(self) -> float:
        import PyNvVideoCodec

        def decoded(path: str) -> Iterator[Surface]:
            decoder = PyNvVideoCodec.SimpleDecoder(path, use_device_memory=True)
            while frames := decoder.get_batch_frames(self.translator.batch):
                yield from (Surface(frame, matrix="bt601") for frame in frames)

        with TemporaryDirectory() as folder:
            path, size = (
                str(Path(folder, "clip.mp4")),
                (self.scene.height * 16 // 9, self.scene.height),
            )
            writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 30, size)
            for surface in there_and_back(self._on_host, self.count):
                writer.write(cv2.cvtColor(surface.data, cv2.COLOR_YUV2BGR_NV12))
            writer.release()
            return self._rate(lambda: decoded(path))

    def _share_of_codec(self) -> float:
        from benchmarks.video import make_clip, transcode_rate
        from engine.cli.files import FileJob
        from engine.cli.outcome import Listener
        from engine.cli.plan import make_plan
        from engine.media.formats import VideoSettings
        from engine.media.images import PictureSettings

        with TemporaryDirectory() as folder:
            clip = make_clip(Path(folder, "clip.mp4"), self.scene, self.count // 2)
            (move,) = make_plan([clip], clip.with_stem("result"), overwrite=True).moves
            job = FileJob(self.translator, {"domain": "smile"}, VideoSettings(), PictureSettings())
            for _ in range(2):
                start = time.perf_counter()
                (outcome,) = job.run([move], Listener(lambda _: None))
                if outcome.error:
                    raise EngineError(outcome.error)
                rate = outcome.frames / (time.perf_counter() - start)
            return rate / transcode_rate(clip, move.target)


if __name__ == "__main__":
    name, face_detector = sys.argv[1:]
    with Translator(backend=name, face_detector=face_detector) as engine:
        for result in MainJob(engine, face_detector).results(name):
            print(json.dumps(asdict(result)), flush=True)
