"""Translates files, with reading, translating and writing overlapped."""

import shutil
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, nullcontext
from itertools import accumulate, groupby, islice
from threading import Event
from typing import Any

import numpy as np

from engine.cli.direction import Direction
from engine.cli.outcome import Listener, Outcome
from engine.cli.plan import Move
from engine.cli.sidecars import open_sidecars
from engine.edit.request import Options
from engine.edit.span import Span
from engine.edit.translation import Translation
from engine.errors import InputError
from engine.media.formats import PIPE, VideoSettings
from engine.media.images import PictureSettings, Still, read_image, read_pages, write_pages
from engine.stream import Stream
from engine.support.atomic import atomic_output
from engine.support.signals import patience
from engine.support.threads import CORES, prefetch
from engine.translator import Translator

STILLS_AHEAD, UNDIRECTED = 4, Direction()
MAX_CLIPS, CORES_A_CLIP = 8, 4  # one clip's decoder, compositing and encoder keep about four busy


class FileJob:
    def __init__(
        self,
        translator: Translator,
        options: Options,
        video: VideoSettings,
        pictures: PictureSettings,
        direction: Direction = UNDIRECTED,
    ) -> None:
        self._translator, self._video, self._pictures = translator, video, pictures
        self._direction, self._stopwatch = direction, translator.stopwatch
        person = translator.prepare(**options).select  # so that the photo is read once
        self._options = settled(translator, options | {"select": person})

    def run(
        self, moves: list[Move], listener: Listener, *, side_by_side: bool = False
    ) -> list[Outcome]:
        pictures = [move for move in moves if not move.kind.is_video]
        stills = [move for move in pictures if move.kind.pages == 1]
        outcomes = []
        with closing(self._translate_stills(stills, side_by_side)) as done:
            for outcome in done:
                outcomes.append(outcome)
                listener.told(outcome)
                listener.advanced()
        outcomes += [self._translate_pages(m, listener) for m in pictures if m.kind.pages != 1]
        return outcomes + self._translate_videos([m for m in moves if m.kind.is_video], listener)

    def _translate_stills(
        self, moves: list[Move], side_by_side: bool
    ) -> Generator[Outcome, None, None]:
        read: deque[tuple[list[Move], Still]] = deque()
        unread: list[Outcome] = []

        def pictures() -> Iterator[Any]:
            for source, group in groupby(moves, lambda move: move.source):
                samples = list(group)
                with (outcome := Outcome.of(samples[0])).attempt():
                    with self._stopwatch.stage("decode"):
                        still = read_image(source)
                    read.append((samples, still))
                    yield still.for_editing()
                if outcome.error:
                    unread.append(outcome)

        with prefetch(pictures(), STILLS_AHEAD) as inputs:
            work = self._translations(inputs, False, self._options)
            with closing(work), prefetch(work, STILLS_AHEAD) as results:
                while samples := list(islice(results, self._options.get("samples") or 1)):
                    wanted, still = read.popleft()
                    for move in wanted:
                        with (outcome := Outcome.of(move)).attempt():
                            self._save(move, [still], [samples[move.sample]], outcome, side_by_side)
                        yield outcome
        yield from unread

    def _translate_pages(self, move: Move, listener: Listener) -> Outcome:
        with (outcome := Outcome.of(move)).attempt():
            with self._stopwatch.stage("decode"):
                pages = read_pages(move.source)
            is_animation, results = "duration" in pages[-1].header.coding, []
            if self._direction.span != Span() and not is_animation:
                raise InputError("its pages have no times, for --start or --end to choose")
            options = self._direction.timed(self._options_of(move), _timings(pages).__getitem__)
            for result in self._translations(map(Still.for_editing, pages), is_animation, options):
                results.append(result)
                listener.advanced()
            self._save(move, pages, results, outcome)
        listener.told(outcome)
        return outcome

    def _translations(self, pictures: Any, temporal: bool, options: Options) -> Stream[Translation]:
        matte = bool(self._direction.matte)
        return self._translator.translations(pictures, temporal=temporal, matte=matte, **options)

    def _save(
        self,
        move: Move,
        pages: list[Still],
        results: list[Translation],
        outcome: Outcome,
        side_by_side: bool = False,
    ) -> None:
        with self._stopwatch.stage("encode"), open_sidecars(self._direction) as sidecars:
            for result, (seconds, _) in zip(results, _timings(pages), strict=True):
                sidecars.add(result, outcome.frames, seconds)
                outcome.count(result)
            is_as_it_was = outcome.unchanged == len(pages) and move.keeps_format
            if is_as_it_was and not side_by_side and self._pictures == PictureSettings():
                with atomic_output(move.target) as partial:
                    shutil.copyfile(move.source, partial)
                outcome.status = "copied"
                return
            edited = [page.edited(r.picture) for page, r in zip(pages, results, strict=True)]
            if side_by_side:
                edited = [Still(np.hstack([pages[0].pixels, edited[0].pixels]))]
            notes = write_pages(move.target, edited, move.format, self._pictures)
            outcome.notes = notes + move.notes

    def _translate_videos(self, moves: list[Move], listener: Listener) -> list[Outcome]:
        """Several at once where there are cores for that, which also fills a GPU's batches."""
        if not moves:
            return []
        from engine.cli.clips import Clip

        stop, direction = Event(), self._direction
        clips = [
            Clip(self._translator, self._options_of(m), self._video, m, direction, listener, stop)
            for m in moves
        ]
        is_recording = direction.source or (self._video.live and moves[0].target != PIPE)
        if is_recording or (at_once := min(len(moves), MAX_CLIPS, CORES // CORES_A_CLIP)) < 2:
            with patience(stop) if is_recording else nullcontext():
                return [clip.run() for clip in clips if not stop.is_set()]
        threads = ThreadPoolExecutor(at_once)
        try:
            running = [threads.submit(clip.run) for clip in clips]
            return [clip.result() for clip in as_completed(running)]
        finally:
            stop.set()  # after an interrupt or an error, the other clips clean up and end
            threads.shutdown(cancel_futures=True)

    def _options_of(self, move: Move) -> Options:
        style = self._translator.prepare(**self._options).style_of(0, move.sample)
        return self._options | {"style": style, "samples": None}


def _timings(pages: list[Still]) -> list[tuple[float, float]]:
    """When each frame of an animation is shown, and for how long, in seconds."""
    durations = [page.header.coding.get("duration", 0) / 1000 for page in pages]
    return list(zip(accumulate(durations, initial=0.0), durations, strict=False))


def settled(translator: Translator, options: Options) -> Options:
    """The options with nothing left to chance, so that every file and worker gets one style."""
    if options.get("seed") is None:
        options = options | {"seed": int(np.random.default_rng().integers(2**63))}
    request = translator.prepare(**options)
    options = options | {"domain": request.domain, "text": None}
    return options if request.samples else options | {"style": request.style}
