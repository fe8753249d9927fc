"""The suite's results as Markdown."""

from benchmarks.gpu.main_job import H100_TARGETS, LIVE, Result
from benchmarks.gpu.runners import BASELINES, COMPILED, EAGER
from benchmarks.gpu.timing import Shape, Timing

HEADLINE = 256, 32
H100_FRAMES_A_SECOND = 4800  # twice torch.compile

Timings = dict[tuple[str, Shape], Timing]


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _cell(timing: Timing | None) -> str:
    if timing is None or timing.failure:
        return "failed" if timing else "not timed"
    latency = "" if "stream" in timing.runner else f", {timing.milliseconds:.2f} ms"
    return f"{timing.frames_a_second:,.0f}/s{latency}, {timing.decibels:.0f} dB"


def _targets(timings: Timings, runners: list[str], device: str) -> list[str]:
    rates = {
        runner: timing.frames_a_second
        for (runner, shape), timing in timings.items()
        if shape == HEADLINE and not timing.failure
    }
    baselines = [rates.get(baseline, 0) for baseline in BASELINES if baseline in runners]
    best_baseline = (
        max(baselines) if all(baselines) else None
    )  # one that was not timed could be the best
    lines = [_row("At 256×256, batch 32", "Measured", "Target", "Met"), _row(*["---"] * 4)]
    for name in (name for name in rates if name not in BASELINES and "stream" not in name):
        ours, streamed = rates[name], rates.get(f"{name}, stream from host")
        for what, value, base, target in [
            ("frames/s on an H100", ours, "H100" in device, H100_FRAMES_A_SECOND),
            ("× eager", ours, rates.get(EAGER), 3),
            ("× torch.compile", ours, rates.get(COMPILED), 1.3),
            ("× the best baseline", ours, best_baseline, 2),
            ("stream from host, as a share", streamed, ours, 0.85),
        ]:
            if value and base:
                met = "yes" if value / base >= target else "no"
                lines.append(_row(f"{name}, {what}", f"{value / base:,.2f}", f"{target:,}", met))
    return lines


def markdown(
    machine: dict[str, str], tests: str, runners: list[str], shapes: list[Shape], timings: Timings
) -> str:
    lines = [f"# GPU suite on the {machine['device']}", ""]
    lines += [", ".join(f"{name} {value}" for name, value in machine.items()), ""]
    lines += ["## Tests", "", "```", tests, "```", "", "## Speed", ""]
    lines += [
        "The paper's content encoder and generator, in FP16 unless a column says. Each cell has"
        " frames a second, the latency of one batch, and the PSNR against FP32.",
        "",
        _row("Size", "Batch", *runners),
        _row(*["---"] * (2 + len(runners))),
    ]
    for shape in sorted(shapes):
        lines.append(_row(*shape, *(_cell(timings.get((runner, shape))) for runner in runners)))
    failed = [timing for timing in timings.values() if timing.failure]
    lines += ["", *(f"- {t.runner} at {t.size}, batch {t.batch}: {t.failure}" for t in failed)]
    return "\n".join(
        [*lines, "", "## Targets", "", *_targets(timings, runners, machine["device"]), ""]
    )


def main_job_section(results: list[Result], device: str, detector: str) -> str:
    lines = [
        "",
        "## The main job",
        "",
        f"`faces` smiles a 1080p close-up. Detector: {detector}.",
        "",
    ]
    lines += [_row("Case", "Measured", "H100 target", "Met", "The host's ms a frame")]
    lines += [_row(*["---"] * 5)]
    for result in results:
        target, met = H100_TARGETS.get(result.case), ""
        measured = result.skipped or (result.failure and f"failed: {result.failure}")
        if target and not measured and "H100" in device:
            reached = result.value <= target if result.case == LIVE else result.value >= target
            met = "yes" if reached else "no"
        stages = ", ".join(f"{name} {value:.2f}" for name, value in result.stages.items())
        case = f"{result.backend}, {result.case}"
        lines.append(_row(case, measured or f"{result.value:,.2f}", target or "", met, stages))
    return "\n".join([*lines, ""])
