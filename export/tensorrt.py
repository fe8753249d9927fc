"""Build a bundle's TensorRT engines for this GPU, validate each against FP32, and cache it."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from engine.backends.gpu.backend import tasks_of
from engine.backends.libcuda import find_gpu
from engine.backends.tensorrt.spec import FUSIONS, EngineSpec
from engine.bundle import Bundle, open_bundle
from engine.bundle.tasks import Layout, Task
from engine.errors import BackendError, EngineError, UsageError, one_line
from engine.support.atomic import atomic_output
from engine.support.console import Parser, log, run_command

MAX_SIDE = 4096


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser("python -m export.tensorrt", description=__doc__)
    add = parser.add_argument
    add("bundle", nargs="?", default="faces", metavar="BUNDLE", help="default: faces")
    add("-o", "--output", type=Path, metavar="FOLDER", help="also put the engines here")
    add("--fusion", default="auto", choices=["auto", *FUSIONS], help="auto keeps the faster")
    add("--precision", default="fp16", choices=["fp16", "fp32"])
    add("--size", type=int, nargs=2, metavar=("W", "H"), help="default: the model's own")
    add("--image-type", default="uint8", choices=["uint8", "float32"])
    add(
        "--capability",
        type=int,
        nargs="+",
        metavar="N",
        help="with TensorRT-RTX and -o, build for other GPUs (86 89), with no validation",
    )
    add("--overwrite", action="store_true", help="replace engines that exist in FOLDER")
    return parser.parse_args(argv)


def specs(bundle: Bundle, args: argparse.Namespace) -> Iterator[EngineSpec]:
    manifest = bundle.manifest
    width, height = args.size or (manifest.size, manifest.size)
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise UsageError(f"the sides must be from 1 to {MAX_SIDE}, not {width} and {height}")
    for task in tasks_of(bundle):
        reads = task is Task.READ  # always at the model's size, and with no norm to fuse
        sides = (manifest.size, manifest.size) if reads else (height, width)
        image = Layout((1, *sides, 3), np.dtype(args.image_type))
        yield EngineSpec.covering(
            task, image, manifest, args.precision, "auto" if reads else args.fusion
        )


def build_validated(bundle: Bundle, wanted: list[EngineSpec], folder: Path | None) -> None:
    gpu = find_gpu()
    import engine.backends.tensorrt.driver  # noqa: F401  # without pycuda, fail before the first build
    from engine.backends.tensorrt.compiler import open_cache, validated

    cache = open_cache(bundle)
    for spec in wanted:
        _, report = validated(bundle, spec, cache)
        path = cache.path(spec)
        if folder:
            cached, path = path, folder / f"{spec.name}.engine"
            for suffix in (".engine", ".json"):
                with atomic_output(path.with_suffix(suffix)) as partial:
                    shutil.copyfile(cached.with_suffix(suffix), partial)
        log.info("%s, for the %s; %s", path, gpu.name, report)


def build_unvalidated(
    bundle: Bundle, wanted: list[EngineSpec], folder: Path, targets: list[int]
) -> None:
    from engine.backends.tensorrt.builder import build
    from engine.backends.tensorrt.library import NAME, RTX

    if not RTX:
        raise UsageError(f"{NAME} builds only for the GPU at hand: leave out --capability")
    # The reader is built last, so that a fusion that is refused leaves nothing behind.
    for spec in reversed(wanted):
        plan, warnings = build(bundle, spec, capabilities=targets)
        for warning in warnings:
            log.warning("%s", warning)
        with atomic_output(path := folder / f"{spec.name}.engine") as partial:
            partial.write_bytes(plan)
        log.info("wrote %s with %s; it has not been run", path, NAME)


def run(args: argparse.Namespace) -> int:
    bundle = open_bundle(args.bundle)
    wanted = list(specs(bundle, args))
    if args.capability and not args.output:
        raise UsageError("--capability needs -o: only validated engines go in the cache")
    for spec in wanted if args.output and not args.overwrite else []:
        if (path := args.output / f"{spec.name}.engine").exists():
            raise EngineError(f"{path} exists; give --overwrite to replace it")
    try:
        if args.capability:
            build_unvalidated(bundle, wanted, args.output, args.capability)
        else:
            build_validated(bundle, wanted, args.output)
    except ImportError as error:
        raise BackendError(f"{one_line(error)} (pip install '.[tensorrt]')") from error
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(lambda: run(parse_arguments(argv)))


if __name__ == "__main__":
    sys.exit(main())
