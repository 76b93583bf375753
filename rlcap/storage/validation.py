"""Parses and checks stored JSON, so that a damaged file gives a message that names the field."""

import json
import reprlib
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any

from rlcap.runtime.errors import UserError
from rlcap.storage.formats import RUN, Format

FileSize = Callable[[str], int]
"""Gives the bytes in a file of the same folder, or 0 if it does not exist."""

_MAX_DEPTH = 64


def damaged(file: object, problem: str) -> UserError:
    return UserError(f"{file} is damaged: {problem}. Restore it from a copy.")


def parse_json(content: bytes, file: str) -> Any:
    try:
        value = json.loads(content)
    except ValueError as error:
        raise damaged(file, str(error)) from None
    except RecursionError:
        raise damaged(file, "it is nested too deeply") from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(_MAX_DEPTH):
        contents = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain.from_iterable(contents) if isinstance(each, dict | list)]
    if level:
        raise damaged(file, "it is nested too deeply")
    return value


def parse_manifest(content: bytes, kind: Format, file: str, size: FileSize) -> dict[str, Any]:
    """Checks the format version, upgrades the manifest, and then checks it against its schema."""
    stored = parse_json(content, file)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if type(version) is not int or version < 1:
        raise UserError(
            f"{file} is damaged, or is not an rlcap {kind.name}: it must be a JSON object whose "
            "format_version is a whole number from 1. Check the path, or restore the file."
        )
    if version > kind.version:
        raise UserError(
            f"{file} has format_version {reprlib.repr(version)}, and this rlcap reads a "
            f"{kind.name} of format version {kind.version} or lower. Upgrade rlcap."
        )
    try:
        manifest = kind.upgrade(stored)
    except KeyError as error:
        raise damaged(file, f"{error.args[0]} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # Fields that only the upgrade adds are missing too, so look for one of the wrong type.
        wrong = [each for each in _errors(stored, kind.manifest) if each["type"] != "missing"]
        raise damaged(file, _describe(wrong[0]) if wrong else str(error)) from None
    # A run that was stopped before it started has only its format version.
    if kind != RUN or manifest.keys() != {"format_version"}:
        check_schema(manifest, kind.manifest, file, size)
    return manifest


def check_schema(value: Any, name: str, file: str, size: FileSize | None = None) -> None:
    """Checks the content of a file called `name`, if such files have a schema."""
    if errors := _errors(value, name, size):
        raise damaged(file, _describe(errors[0]))


def _errors(value: Any, name: str, size: FileSize | None = None) -> list[Any]:
    from pydantic import ValidationError

    try:
        if adapter := _adapter(name):
            adapter.validate_python(value, strict=True, context=size)
    except ValidationError as error:
        return error.errors()
    return []


@cache
def _adapter(name: str) -> Any:
    from pydantic import TypeAdapter

    from rlcap.storage.schemas import SCHEMAS

    return TypeAdapter(SCHEMAS[name]) if name in SCHEMAS else None


def _describe(error: Any) -> str:
    field = ".".join(str(part)[:100] for part in error["loc"])
    if error["type"] == "missing":
        return f"{field} is missing"
    if error["type"] == "value_error":
        message = error["msg"].removeprefix("Value error, ")
        return f"in {field}, {message}" if field else message
    rule = "should be a JSON object" if error["type"] == "model_type" else error["msg"]
    rule = rule.removeprefix("Input ")
    found = f"{field or 'its content'} is {reprlib.repr(error['input'])}"
    return f"{found}, but {rule}" if rule.startswith("should") else f"{found} ({rule})"
