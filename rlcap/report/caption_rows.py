"""Captions as JSON, JSON Lines or CSV, a piece at a time so that any number of them fits."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from rlcap.report.spreadsheets import csv_bytes

_CONFIDENCE_DIGITS = 4


class Row(NamedTuple):
    image: str
    caption: str
    confidence: float

    def rounded(self) -> Row:
        return self._replace(confidence=round(self.confidence, _CONFIDENCE_DIGITS))


def as_json(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for index, line in enumerate(as_json_lines(rows)):
        yield f"{',' if index else ''}\n {line.rstrip()}"
    yield "\n]\n"


def as_json_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (json.dumps(row.rounded()._asdict()) + "\n" for row in rows)


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    for image, *others in chain([Row._fields], map(Row.rounded, rows)):
        # A file's name may have bytes that are not UTF-8.
        name = str(image).encode(errors="surrogateescape").decode(errors="replace")
        yield csv_bytes([[name, *others]]).decode()


FORMATS: dict[str, Callable[[Iterable[Row]], Iterator[str]]] = {
    ".csv": as_csv,
    ".json": as_json,
    ".jsonl": as_json_lines,
}
