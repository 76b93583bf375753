"""CSV output that is safe from formula injection in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cells: Iterable[Any]) -> list[Any]:
    """The apostrophe keeps a spreadsheet from evaluating a cell as a formula."""
    return [f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in cells]


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    content = io.StringIO()
    csv.writer(content).writerows(map(as_text, rows))
    return content.getvalue().encode()
