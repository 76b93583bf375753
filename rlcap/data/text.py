"""Text and JSON files. They are UTF-8, with or without a byte-order mark."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from rlcap.runtime.errors import UserError


def read_text(file: Path) -> str:
    """A file's text, with `\\n` at the ends of lines."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error.object[: error.start].count(b"\n") + 1) from None
    if "\0" in text:
        raise _not_utf8(file, text.partition("\0")[0].count("\n") + 1)
    return text


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank. Unlike `str.splitlines`, only `\\n` ends one."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def parse_json(text: str, file: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{file}, line {first_line + error.lineno - 1}, column {error.colno} is not valid "
            f"JSON ({error.msg}). Correct it there."
        ) from None
    except (RecursionError, ValueError) as error:
        where = file if "\n" in text else f"{file}, line {first_line}"
        raise UserError(f"{where} cannot be read as JSON ({error}). Correct it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A plain dict would keep the last of a repeated key, and lose the other captions."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r} more than once")
    return fields


def _not_utf8(file: Path, line: int) -> UserError:
    return UserError(
        f"{file}, line {line} is not UTF-8 text. Save the file as UTF-8 "
        '(in a spreadsheet, choose "CSV UTF-8").'
    )
