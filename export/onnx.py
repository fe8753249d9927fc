"""Export a checkpoint as a bundle of ONNX graphs, checked against PyTorch."""

import argparse
import sys
from pathlib import Path

from engine.errors import EngineError
from engine.support.console import Parser, log, run_command

EDIT = "domain", "text", "style", "seed", "strength"


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser("python -m export.onnx", description=__doc__)
    add = parser.add_argument
    add(
        "checkpoint",
        nargs="?",
        default="faces",
        metavar="CHECKPOINT",
        help="a training run, a folder in the authors' format, or a bundle (default: faces)",
    )
    add("-o", "--output", type=Path, metavar="BUNDLE", help="default: bundles/CHECKPOINT")
    add("--domains", help="names for the domains of an authors' checkpoint: summer,winter")
    add("--epoch", help="which epoch of an authors' checkpoint (default: latest)")
    add(
        "--calibrate", type=Path, metavar="IMAGES", help="add INT8, from a folder of typical inputs"
    )
    add("--retouch", type=Path, metavar="RUN", help="add a run of faces-retouch to a face model")
    add("--controls", type=Path, metavar="RUN", help="add a run of faces-controls to a face model")
    add("--caveat", action="append", default=[], metavar="DOMAIN=TEXT", help="shown by --list")
    add(
        "--emphasis",
        action="append",
        default=[],
        metavar="GROUP=FACTOR",
        help="make a group's edits stronger or fainter: hair=1.5",
    )
    add("--overwrite", action="store_true", help="replace a bundle or a file that exists")

    add = parser.add_argument_group(
        "one edit as one graph, for use without the engine"
    ).add_argument
    add("--single-file", type=Path, metavar="FILE.onnx", help="write that in place of a bundle")
    add("--domain", help="as for engine.run, like the next four")
    add("--text")
    add("--style")
    add("--seed", type=int)
    add("--strength", type=float)
    args = parser.parse_args(argv)
    args.edit = {name: value for name in EDIT if (value := getattr(args, name)) is not None}
    if args.edit and not args.single_file:
        parser.error(f"--{min(args.edit)} goes with --single-file; --domains names a checkpoint's")
    if args.single_file and (args.output or args.calibrate):
        parser.error("--single-file writes one FP32 file, so it takes neither -o nor --calibrate")
    return args


def run(args: argparse.Namespace) -> int:
    try:
        from engine.bundle import open_bundle
        from export.bundle import (
            add_caveats,
            is_bundle,
            name_domains,
            read_checkpoint,
            write_bundle,
        )
        from export.emphasis import emphasise
        from export.runs import add_controls, add_retouching
        from export.single_file import write_single_file
    except ModuleNotFoundError as error:
        raise EngineError(
            f"exporting needs {error.name}: in the project's folder, run pip install '.[train]'"
        ) from error

    model = read_checkpoint(args.checkpoint, args.epoch)
    if args.domains is not None:
        model = name_domains(model, [name.strip() for name in args.domains.split(",")])
    if args.retouch:
        model = add_retouching(model, args.retouch)
    if args.controls:
        model = add_controls(model, args.controls)
    output = args.output or Path("bundles", Path(args.checkpoint).resolve().name)
    if args.emphasis and model.int8 and not args.calibrate:
        log.warning("the emphasis changes the weights: give --calibrate again to keep INT8")
    model = add_caveats(emphasise(model, args.emphasis), args.caveat)
    if args.single_file:
        changes = args.domains, args.retouch, args.controls, args.emphasis
        is_ready = is_bundle(args.checkpoint) and not any(changes)
        source = args.checkpoint if is_ready else model
        log.info("%s", write_single_file(source, args.single_file, args.edit, args.overwrite))
        return 0
    differences = write_bundle(model, output, overwrite=args.overwrite, calibration=args.calibrate)
    checks = ", ".join(f"{levels:.4f} on {backend}" for backend, levels in differences.items())
    log.info("wrote %s; largest difference from PyTorch, in grey levels: %s", output, checks)
    bundle = open_bundle(output.resolve())
    if check := bundle.manifest.int8:
        change = check.accuracy_change
        accuracy = "" if change is None else f", accuracy {100 * change:+.1f} points"
        log.info(
            "INT8 in %d layers, on %d held-out pictures: %.1f dB%s; auto will %s it",
            *(
                sum(name.endswith(".weight") for name in bundle.ranges),
                check.pictures,
                check.psnr,
                accuracy,
            ),
            "use" if check.passes(check.weight_bits) else "not use",
        )
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(lambda: run(parse_arguments(argv)))


if __name__ == "__main__":
    sys.exit(main())
