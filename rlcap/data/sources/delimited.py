"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from rlcap.data.photos import SUFFIXES, is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.rows import Layout, read_rows
from rlcap.data.text import numbered_lines
from rlcap.runtime.errors import UserError

_DELIMITERS = "\t,;|"
_HEADER_LINES = 50  # how far down the header may be
_PHOTO_ENDING = "|".join(map(re.escape, SUFFIXES))
_SIGNS_OF_QUOTING = re.compile(r'""|^"', re.MULTILINE)

_Rows = list[tuple[int, list[str]]]  # each row's first line, and its cells


def is_caption_table(head: str, file: Path, columns: Columns) -> bool:
    """Whether a text starts with a table of photos and captions."""
    try:
        start, delimiter, header = _find_start(head, file, columns)
    except UserError:
        return False
    if header:
        return columns.fit(header) and delimiter in head.split("\n", start)[-1]
    lines = head.split("\n")[:_HEADER_LINES]
    return any(map(str.isalpha, "".join("".join(_cells(line, delimiter)[1:]) for line in lines)))


def check_header(head: str, file: Path, columns: Columns) -> None:
    """Raises the error for a wrong header, given only the start of a file."""
    start, _, header = _find_start(head, file, columns)
    if header and not columns.fit(header):
        columns.layout(header, f"{file}, line {start}")


def read_delimited(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    start, delimiter, header = _find_start(text, file, columns)
    rows = _rows(text, file, start, delimiter)
    if header:
        layout, width, rows = columns.layout(header, f"{file}, line {start}"), len(header), rows[1:]
    else:
        layout, width = Layout(images=[0], captions=[1]), 2
    return read_rows(_checked_rows(rows, file, delimiter, header, layout, width), layout, file)


def _checked_rows(
    rows: _Rows, file: Path, delimiter: str, header: list[str] | None, layout: Layout, width: int
) -> Iterator[tuple[str, list[str]]]:
    """Each row's location, and its cells padded to the table's width."""
    usual = max(width, statistics.mode([len(cells) for _, cells in rows if cells] or [0]))
    for number, cells in rows:
        where, row = f"{file}, line {number}", _trimmed(cells)
        # An unquoted delimiter pushes the rest of a caption into the next column, or past the last.
        if len(row) > width or (len(cells) > usual and len(row) > max(layout.captions) + 1):
            raise UserError(
                f"{where} has {len(cells)} cells, and the table has {width} columns. "
                f"Put double quotes around a caption that contains {delimiter!r}."
            )
        # Files that were joined end to end repeat the header.
        if [cell.lstrip("\ufeff") for cell in row] != header:
            yield where, row + [""] * (width - len(row))


def _find_start(text: str, file: Path, columns: Columns) -> tuple[int, str, list[str] | None]:
    """The table's first line, below any title; its delimiter; and its header, if it has one."""
    lines = numbered_lines("\n".join(text.split("\n", _HEADER_LINES)[:_HEADER_LINES]))
    widest: tuple[int, str, list[str]] | None = None
    for number, line in lines:
        readings = {delimiter: _cells(line, delimiter) for delimiter in _DELIMITERS}
        for delimiter, cells in readings.items():
            if columns.fit(cells):
                return number, delimiter, cells
        for delimiter, cells in readings.items():
            if number == lines[0][0] and len(cells) == 2 and is_photo_name(cells[0].strip()):
                return number, delimiter, None
        if re.search(rf"(?i)\w({_PHOTO_ENDING})\b", line) and widest and len(widest[2]) > 1:
            break  # the rows have begun
        delimiter, cells = max(readings.items(), key=lambda reading: len(reading[1]))
        if not widest or len(cells) > len(widest[2]):
            widest = number, delimiter, cells
    if not widest:
        raise UserError(f"{file} is empty. Give the file with the captions.")
    if any(is_photo_name(cell.strip()) for cell in widest[2]):
        raise UserError(
            f"{file}, line {widest[0]}: the table has no header. "
            "Add a first line that names the columns, such as: image,caption"
        )
    return widest  # the most likely header: `Columns.layout` will name the missing column


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _trimmed(row: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave at the end."""
    return row[: max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)]


def _rows(text: str, file: Path, start: int, delimiter: str) -> _Rows:
    body = text.split("\n", start - 1)[-1]
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    swallowed_row = re.compile(rf'(?i)\n.*({_PHOTO_ENDING})"? *{re.escape(delimiter)}')
    rows, number = [], start
    try:
        for row in reader:
            if any(map(swallowed_row.search, row)):
                raise csv.Error("a quote is left open")
            rows.append((number, row))
            number = start + reader.line_num
    except csv.Error as error:
        if delimiter == "\t" and not _SIGNS_OF_QUOTING.search(body):
            # Many programs write TSV with no quoting at all, where a quote is just text.
            lines = enumerate(body.split("\n"), start)
            return [(number, line.split("\t")) for number, line in lines]
        raise UserError(
            f"{file}, line {number} cannot be read ({error}). Check that a cell which starts with "
            'a quote ends with one, and write a quote inside it as "".'
        ) from None
    return rows
