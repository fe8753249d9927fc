"""Labelled contact sheets, as RGB arrays, after figures 1, 2 and 5 of the paper supplement.

With a face model, a cell is the picture's largest face.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Unpack

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from engine.edit.request import Options
from engine.errors import InputError, UsageError
from engine.pixels.geometry import scaled
from engine.pixels.opencv.sample import Sampler
from engine.pixels.picture import rgb_picture
from engine.support.arrays import Array, Rgb
from engine.translator import Translator

CELL, GAP, LABEL_HEIGHT = 256, 4, 28
MAX_CELLS = 1000
BLEND_STEPS = 5


def domain_sheet(
    translator: Translator,
    pictures: Sequence[Rgb],
    domains: Sequence[str] | None = None,
    **options: Unpack[Options],
) -> Rgb:
    """A row for each picture, and a column for each domain: by default, all of the model's."""
    if not (domains := domains or translator.domains):
        raise UsageError("this model's domains have no names")
    edits = {name: options | {"domain": name} for name in domains}
    return _picture_rows(translator, pictures, edits)


def style_sheet(
    translator: Translator,
    pictures: Sequence[Rgb],
    styles: Mapping[str, Any],
    **options: Unpack[Options],
) -> Rgb:
    """A row for each picture, and a column for each style, under its label and its example."""
    edits = {label: options | {"style": style} for label, style in styles.items()}
    examples = [
        _Cell(translator, style, options).pixels if np.ndim(style) == 3 else None
        for style in styles.values()
    ]
    return _picture_rows(translator, pictures, edits, examples)


def blend_sheet(
    translator: Translator,
    picture: Rgb,
    domains: tuple[str, str],
    styles: Mapping[str, Any],
    **options: Unpack[Options],
) -> Rgb:
    """From one domain to another across the sheet, and from one style to another down it."""
    if len(domains) != 2 or len(styles) != 2:
        raise UsageError("a blend sheet takes two domains and two styles")
    cell, shares = _Cell(translator, picture, options), np.linspace(0, 1, BLEND_STEPS)
    first, last = (
        translator.prepare(**options | {"domain": domains[0], "style": style}).style
        for style in styles.values()
    )
    if first is None or last is None:
        raise UsageError("a blend sheet's styles are examples or vectors, not keep")
    blends = [f"{domains[0]}:{1 - share:g},{domains[1]}:{share:g}" for share in shares]
    rows = [
        [cell.pixels, *cell.edited([options | {"domain": b, "style": style} for b in blends])]
        for style in (first + share * (last - first) for share in shares)
    ]
    row_labels = [f"{1 - s:.0%} {next(iter(styles))}" for s in shares]
    return _lay_out(rows, ["input", *(b.replace(",", ", ") for b in blends)], row_labels)


class _Cell:
    """A picture at a cell's size. Its face is located once, for all of its edits."""

    def __init__(self, translator: Translator, picture: Rgb, options: Options) -> None:
        self._translator, self._faces = translator, None
        layout, whole = translator.manifest.face, Sampler(rgb_picture(np.asarray(picture)))
        if layout and options.get("region") != "frame":
            if not (faces := translator.find_faces(picture)):
                raise InputError("no face was found in a picture for the sheet")
            largest = max(faces, key=lambda face: abs(face.placement.span))
            view = whole.crop(largest.placement.matrix(CELL), (CELL, CELL))
            self._faces = [CELL * np.array(layout.landmarks) - 0.5]
        else:
            view = whole.resize(scaled(whole.size, CELL / max(whole.size)))
        self.pixels = np.rint(view).astype(np.uint8)

    def edited(self, edits: Sequence[Options]) -> list[Rgb]:
        """In one stream, so that the picture's content is encoded once a batch."""

        def pictures() -> Iterator[Rgb]:
            for edit in edits:
                stream.update(domain=edit.get("domain"), text=edit.get("text"), style=edit["style"])
                yield self.pixels

        options: Any = edits[0] | {"faces": self._faces and repeat(self._faces)}
        stream = self._translator.stream(pictures(), temporal=False, **options)
        return list(stream)


def _picture_rows(
    translator: Translator,
    pictures: Sequence[Rgb],
    edits: Mapping[str, Options],
    examples: Sequence[Array | None] = (),
) -> Rgb:
    if not 0 < len(pictures) * len(edits) <= MAX_CELLS:
        raise UsageError(f"a sheet has 1 to {MAX_CELLS} cells, not {len(pictures) * len(edits)}")
    # An example is encoded, and a random style drawn, once for its column.
    columns = [o | {"style": translator.prepare(**o).style} for o in edits.values()]
    rows: list[list[Array | None]] = (
        [[None, *examples]] if any(e is not None for e in examples) else []
    )
    for picture in pictures:
        cell = _Cell(translator, picture, columns[0])
        rows.append([cell.pixels, *cell.edited(columns)])
    return _lay_out(rows, ["input", *edits])


def _lay_out(
    rows: Sequence[Sequence[Array | None]], labels: list[str], row_labels: Sequence[str] = ()
) -> Rgb:
    pitch = CELL + GAP
    sheet = Image.new("RGB", (pitch * len(labels), LABEL_HEIGHT + pitch * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, pixels in enumerate(row):
            if pixels is not None:
                cell = ImageOps.pad(Image.fromarray(pixels), (CELL, CELL), color="white")
                sheet.paste(cell, (x * pitch + GAP // 2, LABEL_HEIGHT + y * pitch))
    for x, label in enumerate(labels):
        sheet.paste(_label(label), (x * pitch + GAP // 2, 0))
    for y, label in enumerate(row_labels):
        sheet.paste(_label(label), (GAP // 2, y * pitch + CELL))
    return np.asarray(sheet)


def _label(text: str) -> Image.Image:
    strip = Image.new("RGB", (CELL, LABEL_HEIGHT), "white")
    middle, line = (CELL / 2, LABEL_HEIGHT / 2), " ".join(text.split())
    ImageDraw.Draw(strip).text(middle, line, "black", ImageFont.load_default(15), "mm")
    return strip
