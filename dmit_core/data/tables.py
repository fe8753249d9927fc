"""Label and caption files, as rows that remember their line."""

import csv
import io
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    path: Path
    line: int
    cells: list[str]

    def refuse(self, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line}: {cause}")

    def column(self, *names: str) -> int | None:
        """Where this header has one of `names`, in any letter case."""
        spelt = [cell.lower().replace(" ", "_") for cell in self.cells]
        found = [index for index, cell in enumerate(spelt) if cell in map(str.lower, names)]
        if len(found) > 1:
            raise self.refuse(f"more than one column is named {' or '.join(names)}")
        return found[0] if found else None

    def required_column(self, *names: str) -> int:
        if (index := self.column(*names)) is None:
            raise self.refuse(f"expected a header with a column named {' or '.join(names)}")
        return index


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_rows(path: Path) -> list[Row]:
    """The rows that hold anything: of a CSV file, or of any other file split at white space."""
    text = read_text(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = _csv_rows(path, text)
    else:
        rows = [Row(path, number, line.split()) for number, line in enumerate(text.split("\n"), 1)]
    if not (rows := [row for row in rows if any(row.cells)]):
        raise ValueError(f"{path} is empty")
    return rows


def _csv_rows(path: Path, text: str) -> list[Row]:
    # Only the header is sure to have no sentences, whose commas would mislead.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(path, line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Row(path, line, []).refuse(str(error)) from error
    return rows
