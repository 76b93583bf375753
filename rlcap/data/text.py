"""Reads text and JSON files, within size limits. They are UTF-8, with or without a BOM."""

import codecs
import json
from collections import Counter
from pathlib import Path
from typing import Any

from rlcap.runtime.errors import UserError

# Visual Genome's region descriptions, the largest common file, have 5.4 million captions in 0.7 GB.
MAX_FILE_BYTES = 800_000_000
MAX_ROWS = 20_000_000
MAX_JSON_VALUES = 60_000_000
HEAD_BYTES = 2**20


def read_text(file: Path) -> str:
    """A file's text, with `\\n` at the ends of lines."""
    check_limit(file, file.stat().st_size, MAX_FILE_BYTES, "bytes")
    with file.open("rb") as stream:
        content = stream.read(HEAD_BYTES)
        if len(content) == HEAD_BYTES:
            decode_text(content, file, final=False)  # refuses a binary file without reading it all
            content += stream.read(MAX_FILE_BYTES)  # a pipe has no size to check beforehand
    check_limit(file, len(content), MAX_FILE_BYTES, "bytes")
    return decode_text(content, file)


def decode_text(content: bytes, name: object, final: bool = True) -> str:
    """Unless `final`, the content may end in the middle of a character."""
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(content, final)
    except UnicodeDecodeError as error:
        raise _not_utf8(name, error.object[: error.start].count(b"\n") + 1) from None
    if "\0" in text:
        raise _not_utf8(name, text.partition("\0")[0].count("\n") + 1)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_limit(name: object, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UserError(
            f"{name} is over the limit of {limit:,} {unit}. Check that it is the file with the "
            "captions. If it is, divide it into shards such as train-00000-of-00002."
        )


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


def _not_utf8(file: object, line: int) -> UserError:
    return UserError(
        f"{file}, line {line} is not UTF-8 text. Save the file as UTF-8 "
        '(in a spreadsheet, choose "CSV UTF-8").'
    )
