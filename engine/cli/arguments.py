"""The command line of `python -m engine.run`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from engine.backends import BACKENDS, PRECISIONS
from engine.errors import UsageError
from engine.media.address import URL, Address, without_secrets
from engine.media.formats import CODECS, PIPE, VideoSettings
from engine.pixels import PIXELS
from engine.support.console import Parser

DESCRIPTION = "Translate pictures, folders and videos into another domain."
TIME = re.compile(r"(\d+:([0-5]?\d:)?[0-5]?\d|\d+)(\.\d*)?|\.\d+", re.ASCII)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser("python -m engine.run", description=DESCRIPTION)
    add = parser.add_argument
    add("inputs", nargs="*", type=_path, metavar="INPUT", help="- is Y4M on stdin; none: a sample")
    add("-o", "--output", type=_path, help="a file, a folder (default translated/), or - for Y4M")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    add("--list", action="store_true", help="print the model's domains and terms")
    add("--json", action="store_true", help="print a summary on stdout")

    add = parser.add_argument_group("the edit").add_argument
    add("--model", default="faces", help="a bundled model (default faces), or a bundle's folder")
    add("--domain", help="a name, several (smile,blond-hair) or a blend (summer:0.3,winter:0.7)")
    add("--text", help="a sentence in place of a domain, such as 'make her smile'")
    add("--style", action="append", help="keep (default), random, or an example picture")
    add("--seed", type=int, help="for random styles")
    add("--samples", type=int, metavar="K", help="write each input in K random styles")
    add("--strength", type=float, default=1.0, help="0 returns the input; 1 is the default")
    add("--region", choices=["faces", "frame"], help="edit each face, or the picture as it is")
    add(
        "--select",
        type=_selection,
        default="all",
        help="all, largest, the Nth from the left, or a photo of the person",
    )
    add("--max-size", type=int, metavar="N", help="run a whole frame at no more than N×N pixels")
    add("--sheet", choices=["domains", "styles", "blend"], help="write one labelled contact sheet")

    add = parser.add_argument_group("when, and what changed").add_argument
    add("--start", type=parse_time, metavar="T", help="edit from here: seconds, or h:mm:ss")
    add("--end", type=parse_time, metavar="T", help="edit up to here")
    add("--fade", type=parse_time, default=0.0, metavar="S", help="ease in and out over S seconds")
    add("--tracks", type=_path, metavar="FILE", help="write each frame's faces, as JSON lines")
    add("--matte", type=_path, metavar="FILE", help="write a grey picture or video of the changes")

    add = parser.add_argument_group("pictures").add_argument
    add("--picture-quality", type=int, metavar="Q", help="1 to 100 (default: as the input)")
    add("--rgb", action="store_true", help="write 8-bit RGB, whatever the input's mode and depth")

    add = parser.add_argument_group("video").add_argument
    add(
        "--codec",
        choices=CODECS,
        metavar="CODEC",
        help=f"{', '.join(CODECS)} (default: as the input)",
    )
    add(
        "--quality",
        type=int,
        metavar="CRF",
        help="lower is better (default: keep about the input's size)",
    )
    add("--preset", help="the encoder's own name for its speed (default veryfast for h264)")
    add("--nvdec", action="store_true", help="decode on an NVIDIA GPU")
    add("--live", action="store_true", help="send each frame on as soon as it is done")
    add("--source", metavar="URL|DEVICE", help="read a camera or a network stream, in real time")
    add("--sink", metavar="URL", help="send the result to a network address")

    add = parser.add_argument_group("the engine").add_argument
    add("--backend", default="auto", choices=["auto", *BACKENDS])
    add("--precision", default="auto", choices=["auto", *PRECISIONS])
    add("--face-detector", metavar="FILE", help="a YuNet ONNX file, or the word cascade")
    add("--batch", type=int, metavar="N", help="how many pictures go in a batch")
    add("--pixels", default="auto", choices=PIXELS, help="the library that crops and composites")
    add("--ray", metavar="ADDRESS", help="share the files among a Ray cluster's workers, or local")
    add(
        "--workers", type=int, metavar="N", help="with --ray (default: one a GPU, or one a machine)"
    )

    args, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(map(without_secrets, unknown))}")
    args.source = None if args.source is None else Address.of_source(args.source)
    args.sink = None if args.sink is None else Address.of_sink(args.sink)
    _refuse_conflicts(args)
    args.live = args.live or bool(args.source or args.sink)
    return args


def parse_time(word: str) -> float:
    if not TIME.fullmatch(word.strip()):
        raise argparse.ArgumentTypeError(f"{word!r} is not seconds, m:ss or h:mm:ss")
    return sum(float(part) * 60**place for place, part in enumerate(word.split(":")[::-1]))


def _path(word: str) -> Path:
    """A file's name is never taken for a URL, and a URL's password is never repeated."""
    if URL.match(word) and not os.path.lexists(word):
        raise argparse.ArgumentTypeError(
            f"{without_secrets(word)} is not a file: give a stream with --source or --sink"
        )
    return Path(word)


def _selection(word: str) -> str | int:
    return int(word) if word.isdecimal() else word


def _refuse_conflicts(args: argparse.Namespace) -> None:
    piped = PIPE in (args.output, *args.inputs) or args.source or args.sink
    has_times = args.start is not None or args.end is not None or args.fade
    has_target = args.domain is not None or args.text is not None
    conflicts = {
        "give --domain; --list shows the model's domains": not (
            has_target or args.list or args.sheet == "domains"
        ),
        "--json and -o - would both write to stdout": args.json and args.output == PIPE,
        "a pipe or a stream goes with none of --samples, --sheet and --ray": piped
        and (args.samples or args.sheet or args.ray),
        "--source takes the place of INPUT": args.source and args.inputs,
        "--source needs --sink, or -o with a video's name": args.source
        and not (args.sink or (args.output and (args.output.suffix or args.output == PIPE))),
        "--sink takes the place of -o, and needs --source or one video": args.sink
        and (args.output or len(args.inputs) + bool(args.source) != 1),
        "--tracks and --matte need an input, and go with neither --sheet nor --ray": (
            args.tracks or args.matte
        )
        and (args.sheet or args.ray or not (args.inputs or args.source)),
        "a sheet has no --start, --end or --fade": args.sheet and has_times,
        "--nvdec has nothing to decode in a Y4M stream": args.nvdec and PIPE in args.inputs,
        "--picture-quality runs from 1 to 100": args.picture_quality not in (None, *range(1, 101)),
        "only a sheet takes several styles": len(args.style or ()) > 1 and not args.sheet,
        "--ray needs inputs, and makes no sheet": args.ray and (args.sheet or not args.inputs),
        "--workers is a number from 1, and goes with --ray": args.workers is not None
        and not (args.ray and args.workers >= 1),
    }
    for message, applies in conflicts.items():
        if applies:
            raise UsageError(message)


def engine_settings(args: argparse.Namespace) -> dict[str, Any]:
    return _pick(args, "model", "backend", "precision", "face_detector", "batch", "pixels")


def edit_options(args: argparse.Namespace) -> Any:
    names = "domain", "text", "seed", "samples", "strength", "region", "select", "max_size"
    return _pick(args, *names) | {"style": args.style[0] if args.style else None}


def video_settings(args: argparse.Namespace) -> VideoSettings:
    return VideoSettings(**_pick(args, "codec", "quality", "preset", "nvdec", "live"))


def _pick(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}
