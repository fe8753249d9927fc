"""Carries out a command line of `python -m engine.run`."""

import argparse
import json
import time
from dataclasses import asdict
from os.path import commonpath
from pathlib import Path
from typing import Any

from engine.bundle import SAMPLE, Manifest, open_bundle
from engine.cli.arguments import edit_options, engine_settings, video_settings
from engine.cli.files import FileJob, Listener, Tally, settled
from engine.cli.plan import DEFAULT_FOLDER, Plan, is_media, is_video, make_plan
from engine.cli.progress import count_frames, progress_bar
from engine.support.atomic import remove_leftovers
from engine.support.console import log
from engine.translator import Translator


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
    for domain, caveat in manifest.caveats.items():
        print(f"note on {domain}: {caveat}")
    print(f"terms: {manifest.licence}")


def plan_job(args: argparse.Namespace) -> Plan:
    output = args.output
    if not args.inputs and not is_media(output := output or DEFAULT_FOLDER):
        words = "".join(c if c.isalnum() else "-" for c in args.domain or args.text or "")
        output = output / f"before-after-{words[:60]}.png"
    plan = make_plan(args.inputs or [SAMPLE], output, args.overwrite, args.samples)
    for move in plan.moves:
        if is_video(move.target):
            video_settings(args).encoder_for(move.target)  # a wrong setting fails before any work
    return plan


def fail(path: Path, cause: str) -> None:
    log.error("%s: %s", path, cause)


def translate_here(plan: Plan, args: argparse.Namespace) -> tuple[Tally, str, str]:
    with Translator(**engine_settings(args)) as translator:
        job = FileJob(translator, edit_options(args), video_settings(args))
        with progress_bar(lambda: count_frames(plan.moves), "frames") as advance:
            tally = job.run(plan.moves, Listener(fail, advance), side_by_side=not args.inputs)
    return tally, translator.backend, translator.precision


def translate_on_ray(plan: Plan, args: argparse.Namespace) -> tuple[Tally, str, str]:
    from engine.cli.cluster import translate_on_cluster

    # On the CPU, which leaves this machine's GPU to its worker.
    settings: dict[str, Any] = engine_settings(args) | {
        "backend": "openvino",
        "precision": "fp32",
        "pixels": "opencv",
    }
    with Translator(**settings) as local:
        options = settled(local, edit_options(args))
    job = engine_settings(args), options, video_settings(args)
    with progress_bar(lambda: len(plan.moves), "files") as advance:
        return translate_on_cluster(
            plan.moves, job, args.ray, args.workers, Listener(fail, advance)
        )


def report(plan: Plan, tally: Tally, how: str, args: argparse.Namespace) -> None:
    if plan.others:
        log.warning("left out, as not media: %s, of %d files", plan.others[0], len(plan.others))
    if plan.done:
        log.warning("%d outputs were there already; --overwrite redoes them", plan.done)
    if not tally.files:
        return
    where = str(plan.moves[0].target)
    if len(plan.moves) > 1:
        where = f"{tally.files} files to {commonpath([move.target for move in plan.moves]) or '.'}"
    log.info("wrote %s (frames: %d, faces: %d) %s", where, tally.frames, tally.faces, how)
    if tally.unchanged and args.strength:
        which = "" if args.select in ("all", "largest") else f" number {args.select}"
        counts = tally.unchanged, tally.frames
        log.warning("no face%s in %d of %d frames: left unchanged", which, *counts)
    if tally.failed:
        log.warning("%d failed", tally.failed)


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
    plan, start = plan_job(args), time.perf_counter()
    for path, cause in plan.failures:
        fail(path, cause)
    translate = translate_on_ray if args.ray and plan.moves else translate_here
    tally, backend, precision = translate(plan, args)
    tally.failed += len(plan.failures)
    seconds = time.perf_counter() - start
    remove_leftovers([move.target for move in plan.moves])
    speed = {"seconds": seconds, "fps": tally.frames / seconds}
    how = f"in {seconds:.1f} s, {speed['fps']:.1f} frames/s, on {backend} at {precision}"
    report(plan, tally, how, args)
    if args.json:
        engine = {"backend": backend, "precision": precision}
        print(json.dumps(engine | asdict(tally) | speed | {"skipped": plan.done}))
    return 1 if tally.failed else 0
