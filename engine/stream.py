"""The iterator that `Translator.stream` gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar, Unpack

from engine.edit.pipeline import Pipeline
from engine.edit.request import Options, Request
from engine.edit.translation import Translation
from engine.errors import UsageError

Item = TypeVar("Item")

FIXED = {"region", "faces", "samples"}


class Stream(Iterator[Item]):
    """Reads its source only as fast as it is read itself, unless it has a `max_delay`."""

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

    @property
    def dropped(self) -> int:
        """How many frames have been left out so far, to keep to `max_delay`."""
        return self._pipeline.dropped

    def update(self, **changes: Unpack[Options]) -> None:
        """Change the edit, from the next frame that is read. Any thread may call this."""
        if fixed := FIXED & changes.keys():
            raise UsageError(f"{min(fixed)} cannot change within a stream")
        current = self._pipeline.request  # whose sentence and photo are not read again
        options = self._options | {"domain": current.domain, "text": None, "select": current.select}
        if changes.keys() & {"domain", "text"}:
            options["domain"] = None
        options.update(changes)
        if changes.keys() & {"style", "seed"}:
            request = self._parse(options)
        else:  # a random style stays the one that was drawn, and an example is not read again
            request = self._parse(options | {"style": None})
            request = replace(request, style=current.style)
        self._pipeline.request, self._options = request, options

    def close(self) -> None:
        """Stop early. Dropping the stream does the same."""
        self._results.close()
