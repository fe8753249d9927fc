"""Time whole jobs through each interface, beside the least that each could take."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from engine import Translator
from engine.bundle import SAMPLE
from engine.media.images import Still, read_image, write_image
from engine.support.arrays import Array
from engine.support.console import Parser, run_command

IMPORTS = "import cv2, PIL.Image, engine.backends.libraries as l; l.import_openvino()"

Rows = Iterator[tuple[str, float, str]]


def seconds(work: Callable[[], object], rounds: int = 1) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def python(*arguments: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def portraits(count: int, width: int, height: int) -> Iterator[Array]:
    """The sample, framed a little differently each time."""
    photo, rng = read_image(SAMPLE).pixels, np.random.default_rng(0)
    for top, left in rng.integers(0, 40, (count, 2)):
        part = photo[top : top + 470 * height // width, left : left + 470]
        yield cv2.resize(part, (width, height), interpolation=cv2.INTER_AREA)


def time_start(scratch: Path, detector: str) -> Rows:
    yield "Python alone", seconds(python("-c", ""), 5), "s"
    yield "--help", seconds(python("-m", "engine.run", "--help"), 5), "s"
    yield "importing OpenVINO, OpenCV and Pillow", seconds(python("-c", IMPORTS), 5), "s"
    large = scratch / "large.jpg"
    write_image(large, Still(next(portraits(1, 4400, 5400))))
    write_image(phone := scratch / "phone.heic", Still(next(portraits(1, 3024, 4032))))
    photos = {"one photo": SAMPLE, "one photo of 24 megapixels": large}
    for name, photo in (photos | {"one HEIC of 12 megapixels": phone}).items():
        run = engine_run(photo, scratch / f"photo{photo.suffix}", detector)
        run()
        yield name, seconds(run, 5), "s"


def engine_run(source: Path, target: Path, detector: str, *more: str) -> Callable[[], object]:
    options = "--domain", "smile", "--face-detector", detector, "--overwrite"
    return python("-m", "engine.run", source, "-o", target, *options, *more)


def time_crops(scratch: Path, detector: str) -> Rows:
    crops = list(portraits(1000, 128, 128))
    with Translator() as translator:

        def stream(count: int) -> None:
            list(translator.stream(crops[:count], domain="smile", region="frame", temporal=False))

        def styles() -> None:
            translator.translate(crops[:50], domain="smile", region="frame", samples=8)

        stream(16)
        styles()
        yield "aligned crops through stream", 1000 / seconds(lambda: stream(1000), 3), "a second"
        yield "the same in 8 styles each", 400 / seconds(styles, 3), "a second"


def time_folder(scratch: Path, detector: str, count: int = 2000) -> Rows:
    folders = {number: scratch / str(number) for number in (count // 10, count)}
    for number, folder in folders.items():
        for index, picture in enumerate(portraits(number, 178, 218)):
            write_image(folder / f"{index}.jpg", Still(picture))
    files = sorted(folders[count // 10].iterdir())
    stills = list(map(read_image, files))
    with Translator(face_detector=detector) as translator:
        pictures = [still.pixels for still in stills]
        stages: dict[str, Callable[[], object]] = {
            "reading": lambda: list(map(read_image, files)),
            "translating": lambda: list(
                translator.stream(pictures, domain="smile", temporal=False)
            ),
            "writing": lambda: list(map(partial(write_image, scratch / "one.jpg"), stills)),
        }
        for name, stage in stages.items():
            yield f"{count} JPEGs, {name} alone (10 × a tenth)", 10 * seconds(stage, 3), "s"
    for number, folder in folders.items():
        yield f"{number} JPEGs", seconds(engine_run(folder, scratch / "out", detector)), "s"


def time_sizes(scratch: Path, detector: str, count: int = 300) -> Rows:
    many = np.random.default_rng(0).integers(300, 900, (count, 2)).tolist()
    photo = read_image(SAMPLE).pixels
    for name, sizes in {"one size": [(600, 600)] * count, "as many sizes": many}.items():
        for index, size in enumerate(sizes):
            picture = np.roll(cv2.resize(photo, size), index, axis=1)
            write_image(scratch / name / f"{index}.jpg", Still(picture))
        options = "--model", "seasons", "--domain", "winter", "--overwrite"
        run = python("-m", "engine.run", scratch / name, "-o", scratch / "out", *options)
        run()
        yield f"{count} JPEGs through seasons, in {name}", seconds(run, 3), "s"


JOBS: dict[str, Callable[[Path, str], Rows]] = {
    "start": time_start,
    "crops": time_crops,
    "folder": time_folder,
    "sizes": time_sizes,
}


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--face-detector", default="cascade")
    args = parser.parse_args(argv)
    for job in args.only:
        with TemporaryDirectory() as scratch:
            for name, value, unit in JOBS[job](Path(scratch), args.face_detector):
                print(f"{name:48}{value:9.2f} {unit}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
