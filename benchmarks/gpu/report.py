"""The suite's results as Markdown."""

from benchmarks.gpu.runners import COMPILED, EAGER, PEERS
from benchmarks.gpu.timing import Shape, Timing
from engine.backends import GPU_BACKENDS

HEADLINE = 256, 32
H100_FRAMES_A_SECOND = 3400  # half of what its arithmetic allows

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
    peers = [rates.get(peer, 0) for peer in PEERS if peer in runners]
    best_peer = max(peers) if all(peers) else None  # one that was not timed could be the best
    lines = [_row("At 256×256, batch 32", "Measured", "Target", "Met"), _row(*["---"] * 4)]
    for name in filter(rates.get, GPU_BACKENDS):
        ours, streamed = rates[name], rates.get(f"{name}, stream from host")
        for what, value, base, target in [
            ("frames/s on an H100", ours, "H100" in device, H100_FRAMES_A_SECOND),
            ("× eager", ours, rates.get(EAGER), 3),
            ("× torch.compile", ours, rates.get(COMPILED), 1.3),
            ("× the best peer", ours, best_peer, 2),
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
        "The paper's content encoder and generator, with random weights, in FP16. Each cell has"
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
