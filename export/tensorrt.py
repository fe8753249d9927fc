"""Build a bundle's TensorRT engines for this GPU, validate each against FP32, and cache it."""

import argparse
import sys
from pathlib import Path

from engine.backends.tensorrt import prebuild
from engine.bundle import open_bundle
from engine.errors import BackendError, EngineError, UsageError, one_line
from engine.support.console import Parser, run_command


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser("python -m export.tensorrt", description=__doc__)
    add = parser.add_argument
    add("bundle", nargs="?", default="faces", metavar="BUNDLE", help="default: faces")
    add("-o", "--output", type=Path, metavar="FOLDER", help="also put the engines here")
    add(
        "--fusion",
        default="auto",
        choices=["auto", *prebuild.FUSIONS],
        help="auto keeps the faster",
    )
    add(
        "--precision",
        default="auto",
        choices=["auto", "fp16", "fp32", "int8", "fp8"],
        help="auto builds fp16, and int8 too for a calibrated bundle",
    )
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


def run(args: argparse.Namespace) -> int:
    bundle = open_bundle(args.bundle)
    is_auto = args.precision == "auto"
    precision = "fp16" if is_auto else args.precision
    wanted = prebuild.engine_specs(bundle, args.size, args.image_type, precision, args.fusion)
    tried = prebuild.in_int8(wanted) if is_auto and not args.capability else []
    if args.capability and not args.output:
        raise UsageError("--capability needs -o: only validated engines go in the cache")
    for spec in wanted + tried if args.output and not args.overwrite else []:
        if (path := prebuild.engine_file(args.output, spec)).exists():
            raise EngineError(f"{path} exists; give --overwrite to replace it")
    try:
        if args.capability:
            prebuild.build_unvalidated(bundle, wanted, args.output, args.capability)
        else:
            prebuild.build_validated(bundle, wanted, args.output, tries_int8=is_auto)
    except ImportError as error:
        raise BackendError(f"{one_line(error)} (pip install '.[tensorrt]')") from error
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(lambda: run(parse_arguments(argv)))


if __name__ == "__main__":
    sys.exit(main())
