"""The iterator that `Translator.stream` gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar, Unpack

from engine.edit.pipeline import Pipeline, Translation
from engine.edit.request import Options, Request
from engine.errors import UsageError

Item = TypeVar("Item")

FIXED = {"region", "faces", "samples"}


class Stream(Iterator[Item]):
    """Reads its source only as fast as it is read itself."""

    def __init__(
        self,
        pipeline: Pipeline,
        frames: Iterable[object],
        options: Options,
        parse: Callable[[Options], Request],
        present: Callable[[Translation], Item],
    ) -> None:
        self._pipeline, self._options = pipeline, options
        self._parse, self._present = parse, present
        self._results = pipeline.run(frames)

    def __next__(self) -> Item:
        return self._present(next(self._results))

    def update(self, **changes: Unpack[Options]) -> None:
        """Change the edit, from the next frame that is read. Any thread may call this."""
        if fixed := FIXED & changes.keys():
            raise UsageError(f"{min(fixed)} cannot change within a stream")
        options = self._options.copy()
        if changes.keys() & {"domain", "text"}:
            options["domain"] = options["text"] = None
        options.update(changes)
        if changes.keys() & {"style", "seed"}:
            request = self._parse(options)
        else:  # a random style stays the one that was drawn, and an example is not read again
            request = self._parse(options | {"style": None})
            request = replace(request, style=self._pipeline.request.style)
        self._pipeline.request, self._options = request, options

    def close(self) -> None:
        """Stop early. Dropping the stream does the same."""
        self._results.close()
