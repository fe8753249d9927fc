"""Transport and program streams can be joined end to end, and their clocks then start again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from math import ceil
from typing import Any

MAX_HELD = 500  # packets; a track that has not started again by then has ended


def in_one_timeline(packets: Iterable[Any], tracks: int) -> Iterator[Any]:
    """Each later part moves, with all its `tracks` alike, to where the part before it ends."""
    last_dts: dict[int, int] = {}
    ends: defaultdict[int, Fraction] = defaultdict(Fraction)  # seconds, as the part states them
    held: defaultdict[int, list[Any]] = defaultdict(list)  # of the tracks that have started again
    waiting: list[Any] = []
    offset = Fraction(0)

    def moved(packet: Any) -> Any:
        if packet.dts is not None:
            ticks = ceil(offset / packet.time_base)
            last_dts[index := packet.stream.index] = packet.dts
            shown = packet.dts if packet.pts is None else packet.pts
            ends[index] = max(ends[index], (shown + (packet.duration or 1)) * packet.time_base)
            packet.dts += ticks
            packet.pts = None if packet.pts is None else packet.pts + ticks
        return packet

    def next_part() -> Iterator[Any]:
        nonlocal offset
        firsts = {index: own[0] for index, own in held.items()}
        offset += max(
            ends[index] - (p.dts if p.pts is None else p.pts) * p.time_base
            for index, p in firsts.items()
        )
        ends.clear()
        yield from map(moved, waiting)
        held.clear()
        waiting.clear()

    for packet in packets:
        index = packet.stream.index
        if index in held or (
            packet.dts is not None and packet.dts < last_dts.get(index, packet.dts)
        ):
            held[index].append(packet)
            waiting.append(packet)
            if len(held) >= tracks or len(waiting) > MAX_HELD:
                yield from next_part()
        else:
            yield moved(packet)
    if held:
        yield from next_part()
