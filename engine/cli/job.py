"""Carries out a command line of `python -m engine.run`."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from engine.bundle import SAMPLE, Manifest, open_bundle
from engine.cli.arguments import edit_options, engine_settings, video_settings
from engine.cli.direction import Direction
from engine.cli.files import FileJob, settled
from engine.cli.outcome import Listener, Outcome
from engine.cli.plan import DEFAULT_FOLDER, Plan, make_plan, names_a_file
from engine.cli.progress import count_frames, progress_bar
from engine.cli.report import Reporter, results, totals
from engine.cli.sidecars import check_sidecars
from engine.edit.span import Span
from engine.errors import UsageError
from engine.media.formats import PIPE, VideoSettings
from engine.media.images import PictureSettings
from engine.media.kinds import Kind
from engine.support.atomic import remove_leftovers
from engine.support.console import log
from engine.support.signals import patience
from engine.translator import Translator

Done = tuple[list[Outcome], dict[str, Any]]  # and the backend, the precision and the stages


def list_model(manifest: Manifest, as_json: bool) -> None:
    if as_json:
        print(json.dumps({key: vars(manifest)[key] for key in ("groups", "caveats", "licence")}))
        return
    for group, domains in manifest.groups.items():
        print(f"{group}: {', '.join(domains)}")
    if manifest.text:
        print("domain: a sentence, given with --text")
    elif not manifest.groups:
        print(f"domain: a vector of {manifest.domain_dim} numbers")
    if manifest.interprets:
        print("or a sentence that asks for some of these, given with --text")
    for domain, caveat in manifest.caveats.items():
        print(f"note on {domain}: {caveat}")
    print(f"terms: {manifest.licence}")


def plan_job(args: argparse.Namespace) -> Plan:
    inputs, output = [PIPE] if args.source else args.inputs, PIPE if args.sink else args.output
    if not inputs and not names_a_file(output := output or DEFAULT_FOLDER):
        words = "".join(c if c.isalnum() else "-" for c in args.domain or args.text or "")
        output = output / f"before-after-{words[:60]}.png"
    plan = make_plan(inputs or [SAMPLE], output, args.overwrite, args.samples)
    if (PIPE in args.inputs and sys.stdin.isatty()) or (
        args.output == PIPE and sys.stdout.isatty()
    ):
        raise UsageError("- stands for a Y4M stream, and cannot be a terminal")
    *_, direction = file_settings(args)  # a wrong setting fails before any work
    video_settings(args).check()
    check_sidecars(direction, plan.moves + plan.done, args.overwrite)
    stills = [move.source for move in plan.moves if move.kind == Kind(False, move.kind.format)]
    if stills and direction.span != Span():
        raise UsageError(f"--start and --end are for clips, and {stills[0]} is a still picture")
    return plan


def file_settings(args: argparse.Namespace) -> tuple[VideoSettings, PictureSettings, Direction]:
    span = Span(args.start, args.end, args.fade)
    direction = Direction(span, args.tracks, args.matte, args.source, args.sink)
    return video_settings(args), PictureSettings(args.picture_quality, args.rgb), direction


def translate_here(plan: Plan, args: argparse.Namespace, reporter: Reporter) -> Done:
    with Translator(**engine_settings(args)) as translator:
        job = FileJob(translator, edit_options(args), *file_settings(args))
        with progress_bar(lambda: count_frames(plan.moves), "frames") as advance:
            listener = Listener(reporter.told, advance)
            outcomes = job.run(plan.moves, listener, side_by_side=not (args.inputs or args.source))
    engine = {"backend": translator.backend, "precision": translator.precision}
    return outcomes, engine | {"stages": translator.stopwatch.take()}


def translate_on_ray(plan: Plan, args: argparse.Namespace, reporter: Reporter) -> Done:
    from engine.cli.cluster import translate_on_cluster

    # On the CPU, which leaves this machine's GPU to its worker.
    settings: dict[str, Any] = engine_settings(args) | {
        "backend": "openvino",
        "precision": "fp32",
        "pixels": "opencv",
    }
    with Translator(**settings) as local:
        options = settled(local, edit_options(args))
    if args.select not in ("all", "largest") and not isinstance(args.select, int):
        options["select"] = Path(args.select).absolute()  # Ray might write an embedding to disk
    job = engine_settings(args), options, *file_settings(args)
    with progress_bar(lambda: len(plan.moves), "files") as advance, patience():
        listener = Listener(reporter.told, advance)
        return translate_on_cluster(plan.moves, job, args.ray, args.workers, listener)


def run(args: argparse.Namespace) -> int:
    if args.list:
        list_model(open_bundle(args.model).manifest, args.json)
        return 0
    if args.sheet:
        from engine.cli.sheet import write_sheet

        with Translator(**engine_settings(args)) as translator:
            target = write_sheet(translator, args.inputs or [SAMPLE], args)
        log.info("wrote %s, on %s at %s", target, translator.backend, translator.precision)
        return 0
    start, plan, reporter = time.perf_counter(), plan_job(args), Reporter()
    refused = [
        Outcome(str(args.source or path), None, "failed", error=cause)
        for path, cause in plan.failures
    ]
    for outcome in refused:
        reporter.told(outcome)
    translate = translate_on_ray if args.ray and plan.moves else translate_here
    outcomes, engine = translate(plan, args, reporter)
    outcomes += refused + [Outcome.of(move, "skipped") for move in plan.done]
    seconds, total = time.perf_counter() - start, totals(outcomes)
    remove_leftovers([move.target for move in plan.moves])
    speed = {"seconds": seconds, "fps": total["frames"] / seconds}
    how = "in {seconds:.1f} s, {fps:.1f} frames/s, on {backend} at {precision}"
    reporter.summarise(plan, outcomes, how.format(**engine, **speed), args)
    if args.json:
        print(json.dumps(engine | total | speed | {"results": results(outcomes)}))
    return 1 if total["failed"] else 0
