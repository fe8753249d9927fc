"""The progress bar. It is drawn on a terminal only, so logs stay clean."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from engine.cli.plan import Move
from engine.errors import InputError
from engine.support.console import log

DELAY_SECONDS = 0.5


@contextmanager
def progress_bar(total: Callable[[], int | None], unit: str) -> Iterator[Callable[..., object]]:
    """Gives the function that moves it on."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    with (
        tqdm(total=total(), unit=f" {unit}", leave=False, delay=DELAY_SECONDS) as bar,
        logging_redirect_tqdm([log]),
    ):
        yield bar.update


def count_frames(moves: list[Move]) -> int | None:
    """None if some video does not say how many it has."""
    total = 0
    for move in moves:
        if (count := _frames_in(move) if move.kind.is_video else move.kind.pages) is None:
            return None
        total += count
    return total


def _frames_in(move: Move) -> int | None:
    from av import FFmpegError

    from engine.media.video.decoder import VideoReader

    if not move.source.is_file():
        return None
    with suppress(InputError, OSError, FFmpegError), closing(VideoReader(move.source)) as reader:
        return reader.frame_count
    return 0  # the job will name the fault
