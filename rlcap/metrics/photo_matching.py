"""Matches results to references by the photos' paths, which the two may spell differently."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from rlcap.runtime.errors import UserError

_ABSOLUTE = re.compile(r"[/\\~]|[a-z]:[/\\]|[a-z][a-z0-9+]*://", re.IGNORECASE)  # or a URL

_Parts = tuple[str, ...]


class ReferencePhoto(NamedTuple):
    name: str
    """As the references spell it."""
    file: str | None = None
    """Where it is on this machine, if it is."""
    split: str | None = None


def match_photos(
    results: Iterable[str], references: Mapping[str, ReferencePhoto], where: str, are_paths: bool
) -> dict[str, str]:
    """The key in `references` of each result that has one. No key is given twice.

    With `are_paths`, a result may name a file on this machine. Ambiguity raises `UserError`.
    """
    results = list(results)
    matcher, claims = _Matcher(results, references), defaultdict(list)
    for result in results:
        strength, keys = matcher.candidates(result, are_paths)
        if len(keys) > 1:
            raise UserError(
                f"In {where}, {result!r} could be {keys[0]!r} or {keys[1]!r} of the references. "
                "Write more of each photo's path, or give the references of one folder."
            )
        if keys:
            claims[keys[0]].append((strength, result))
    matched = {}
    for key, claimed in claims.items():
        (strength, result), *others = sorted(claimed, reverse=True)
        if others and others[0][0] == strength:
            raise UserError(
                f"In {where}, {others[0][1]!r} and {result!r} could both be {key!r} of the "
                "references. Write more of each photo's path there, or remove one result."
            )
        matched[result] = key
    return matched


class _Matcher:
    def __init__(self, results: list[str], references: Mapping[str, ReferencePhoto]) -> None:
        self._references = references
        self._by_file = {os.path.realpath(p.file): key for key, p in references.items() if p.file}
        self._parts = {key: _parts(photo.file or photo.name) for key, photo in references.items()}
        self._by_ending = defaultdict[_Parts, list[str]](list)
        for key, parts in self._parts.items():
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(key)
        self._result_folders = {name for result in results for name in _parts(result)[:-1]}
        self._reference_folders = {name for parts in self._parts.values() for name in parts[:-1]}

    def candidates(self, result: str, is_path: bool) -> tuple[float, list[str]]:
        """The references that fit best, and how well: by id, by file, or by so many path parts."""
        if result in self._references:
            return math.inf, [result]
        if is_path and "\0" not in result and (key := self._by_file.get(os.path.realpath(result))):
            return math.inf, [key]
        parts = _parts(result)
        without_suffix = (*parts[:-1], PurePosixPath(parts[-1]).stem)
        for length in range(len(parts), 0, -1):
            found = self._by_ending.get(parts[-length:])
            if found := found or self._by_ending.get(without_suffix[-length:]):
                keys = [key for key in found if self._may_be(result, key, length, is_path)]
                return length, self._in_own_split(result, keys) if len(keys) > 1 else keys
        return 0, []

    def _may_be(self, result: str, key: str, shared: int, is_path: bool) -> bool:
        """Whether two paths that share their last parts can be one photo."""
        photo, parts = self._references[key], _parts(result)
        if is_path and photo.file and os.path.isfile(result):  # noqa: PTH113 (takes any text)
            return _are_copies(result, photo.file)
        if shared >= min(len(parts), len(_parts(photo.name))):  # one is the end of the other
            return True
        # A folder may have another name on another machine. But cats/1.jpg is not dogs/1.jpg.
        return (
            bool(_ABSOLUTE.match(photo.name))
            and parts[-shared - 1] not in self._reference_folders
            and not self._result_folders.intersection(self._parts[key][-shared - 1 : -shared])
        )

    def _in_own_split(self, result: str, keys: list[str]) -> list[str]:
        from rlcap.data.splits import split_in_path

        split = split_in_path(PurePosixPath(*_parts(result)[-2:-1]))
        return [key for key in keys if split and self._references[key].split == split] or keys


def _parts(path: str) -> _Parts:
    path = path.partition("?")[0] if "://" in path else path
    folded = unicodedata.normalize("NFC", path.replace("\\", "/")).casefold()
    return tuple(part for part in folded.split("/") if part not in ("", ".", "..")) or ("",)


def _are_copies(first: str, second: str) -> bool:
    """Cameras give many photos one name, and a resized copy keeps its own."""
    from rlcap.data.near_copies import find_copies, signature
    from rlcap.data.photos import PhotoError

    try:
        ours, theirs = (np.frombuffer(signature(file), np.uint8)[None] for file in (first, second))
    except PhotoError:
        return False
    return bool(find_copies(ours, theirs)[0])
