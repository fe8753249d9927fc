"""Translate pictures, folders and videos into another domain."""

import argparse
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from engine.backends import BACKENDS, PRECISIONS
from engine.bundle import Manifest, open_bundle
from engine.cli.console import Parser, log, run_command
from engine.cli.files import FileJob, Tally
from engine.cli.plan import DEFAULT_FOLDER, Plan, is_media, is_video, make_plan
from engine.errors import UsageError
from engine.request import Options
from engine.translator import Translator

SAMPLE = Path(__file__).parent / "sample.jpg"


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser("python -m engine.run", description=__doc__)
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="INPUT", help="none: a before/after of a sample")
    add("-o", "--output", type=Path, help=f"a file or a folder (default {DEFAULT_FOLDER}/)")
    add("--model", default="faces", help="faces (default), or a bundle's folder")
    add("--domain", help="a name, several (smile,blond-hair) or a blend (summer:0.3,winter:0.7)")
    add("--style", default="keep", help="keep (default), random, or an example picture")
    add("--seed", type=int, help="for --style random")
    add("--strength", type=float, default=1.0, help="0 returns the input; 1 is the default")
    add("--region", choices=["faces", "frame"], help="edit each face, or the picture as it is")
    add("--backend", default="auto", choices=["auto", *BACKENDS])
    add("--precision", default="auto", choices=["auto", *PRECISIONS])
    add("--face-detector", metavar="FILE", help="a YuNet ONNX file, or the word cascade")
    add("--batch", type=int, default=8, metavar="N", help="pictures or faces a batch (default 8)")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    add("--list", action="store_true", help="print the model's domains and terms")
    add("--json", action="store_true", help="print a summary on stdout")
    return parser.parse_intermixed_args(argv)


def list_model(manifest: Manifest, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"groups": manifest.groups, "licence": manifest.licence}))
        return
    for group, domains in manifest.groups.items():
        print(f"{group}: {', '.join(domains)}")
    if not manifest.groups:
        print(f"domain: a vector of {manifest.domain_dim} numbers")
    print(f"terms: {manifest.licence}")


def plan_job(args: argparse.Namespace) -> Plan:
    if args.inputs:
        return make_plan(args.inputs, args.output, args.overwrite)
    output = args.output or DEFAULT_FOLDER
    if not is_media(output):
        words = "".join(c if c.isalnum() else "-" for c in args.domain)
        output = output / f"before-after-{words[:80]}.png"
    return make_plan([SAMPLE], output, args.overwrite)


def report(plan: Plan, tally: Tally, how: str, args: argparse.Namespace) -> None:
    if plan.others:
        log.warning("left out, as not media: %s, of %d files", plan.others[0], len(plan.others))
    if plan.done:
        log.warning("%d outputs were there already; --overwrite redoes them", plan.done)
    if not tally.files:
        return
    where = str(plan.moves[0].target)
    if len(plan.moves) > 1:
        where = f"{tally.files} files to {args.output or DEFAULT_FOLDER}"
    log.info("wrote %s (frames: %d, faces: %d) %s", where, tally.frames, tally.faces, how)
    if tally.unchanged and args.strength:
        log.warning("no face in %d of %d frames: left unchanged", tally.unchanged, tally.frames)


def run(args: argparse.Namespace) -> int:
    if args.list:
        list_model(open_bundle(args.model).manifest, args.json)
        return 0
    if args.domain is None:
        raise UsageError("give --domain; --list shows the model's domains")
    plan = plan_job(args)
    options = Options(
        domain=args.domain,
        style=args.style,
        seed=args.seed,
        strength=args.strength,
        region=args.region,
    )
    with Translator(
        args.model,
        backend=args.backend,
        precision=args.precision,
        face_detector=args.face_detector,
        batch=args.batch,
    ) as translator:
        job, start = FileJob(translator, options), time.perf_counter()
        for path, cause in plan.failures:
            job.fail(path, cause)
        stills = [move for move in plan.moves if not is_video(move.source)]
        job.translate_stills(stills, side_by_side=not args.inputs)
        for move in plan.moves:
            if is_video(move.source):
                job.translate_video(move)
        seconds = time.perf_counter() - start
    how = f"in {seconds:.1f} s, on {translator.backend} at {translator.precision}"
    report(plan, job.tally, how, args)
    if args.json:
        engine = {"backend": translator.backend, "precision": translator.precision}
        speed = {"seconds": seconds, "fps": job.tally.frames / seconds}
        print(json.dumps(engine | asdict(job.tally) | speed | {"skipped": plan.done}))
    return 1 if job.tally.failed else 0


def main(argv: list[str] | None = None) -> int:
    return run_command(lambda: run(parse_arguments(argv)))


if __name__ == "__main__":
    sys.exit(main())
