"""Reads results and references: COCO's files, their loaded values, or mappings from image ids."""

import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rlcap.data.tokenizer import MAX_CHARACTERS
from rlcap.runtime.errors import UserError

Source = str | PathLike[str] | Mapping[Any, Any] | Sequence[Any]

_ENTRY = '{"image_id": 42, "caption": "a cat"}'


@dataclass(frozen=True)
class CaptionSet:
    """Captions by image. The ids are text, so that 42 and "42" are one image."""

    name: str  # what messages call it: its file, or its role
    images: dict[str, list[str]]
    ids: dict[str, int | str]  # each id as it was given

    def all_captions(self) -> list[str]:
        return [caption for captions in self.images.values() for caption in captions]


def read_captions(source: Source, role: str) -> CaptionSet:
    name, value = f"the {role}", source
    if isinstance(source, str | PathLike):
        name, value = str(source), _load(Path(source))
    captions: dict[int | str, list[str]] = {}
    for image_id, caption in _pairs(value, name):
        if not isinstance(caption, str):
            raise UserError(
                f"In {name}, the caption of image {image_id!r} is {reprlib.repr(caption)}. "
                'Give it as text, or as "" if there is none.'
            )
        if len(caption) > MAX_CHARACTERS:
            raise UserError(
                f"In {name}, a caption of image {image_id!r} has {len(caption):,} characters. "
                f"Shorten it to {MAX_CHARACTERS:,} or fewer."
            )
        captions.setdefault(_checked(image_id, name), []).append(caption)
    if not captions:
        raise UserError(f"There are no captions in {name}. Give a split that has some.")
    images: dict[str, list[str]] = {}
    for image_id, group in captions.items():
        images.setdefault(str(image_id), []).extend(group)
    return CaptionSet(name, images, {str(image_id): image_id for image_id in captions})


def read_results(source: Source, role: str, references: CaptionSet) -> CaptionSet:
    """Captions that can be scored: one for an image, and only for images that have references."""
    results = read_captions(source, role)
    if repeated := [image for image, captions in results.images.items() if len(captions) > 1]:
        raise UserError(
            f"Image ids are repeated in {results.name}: {some(repeated)}. "
            "Keep one caption for each image, and give the results before the references."
        )
    if unknown := [image for image in results.images if image not in references.images]:
        raise UserError(
            f"Unknown image ids in {results.name}: {some(unknown)}. They have no captions in "
            f"{references.name}, whose ids are {some(list(references.images))}. "
            "Use the references of the same split, or remove these results."
        )
    return results


def some(ids: Sequence[str]) -> str:
    """The first few ids, quoted so that none can act on a terminal."""
    shown = ", ".join(map(repr, ids[:3]))
    return f"{shown} and {len(ids) - 3:,} more" if len(ids) > 3 else shown


def _load(path: Path) -> Any:
    try:
        data = path.read_bytes()
        value = json.loads(data)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is not JSON ({error}). Save it as one JSON list of entries like {_ENTRY}."
        ) from error
    if isinstance(value, dict) and not _is_coco(value):
        # A dict keeps only the last of a repeated id, so take the ids as they are written.
        pairs = json.loads(data, object_pairs_hook=tuple)
        if len(pairs) > len(value):
            return [{"image_id": key, "caption": caption} for key, caption in _flatten(pairs)]
    return value


def _is_coco(value: Mapping[Any, Any]) -> bool:
    return "annotations" in value or "images" in value


def _pairs(value: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """(image id, caption) for each caption."""
    if isinstance(value, Mapping):
        if not _is_coco(value):
            yield from _flatten(value.items())
            return
        value = value.get("annotations")
    if not isinstance(value, list | tuple):
        raise UserError(
            f"Found no captions in {name}. "
            f'Give a list of entries like {_ENTRY}, alone or under "annotations".'
        )
    for number, entry in enumerate(value, 1):
        try:
            yield entry["image_id"], entry["caption"]
        except (KeyError, TypeError):
            raise UserError(
                f"Entry {number} of {name} is {reprlib.repr(entry)}. "
                f'Each needs an "image_id" and a "caption", like {_ENTRY}.'
            ) from None


def _flatten(items: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    for image_id, captions in items:
        for caption in captions if isinstance(captions, list | tuple) else [captions]:
            yield image_id, caption


def _checked(image_id: Any, name: str) -> int | str:
    if type(image_id) is int or isinstance(image_id, str):
        return image_id
    # numpy has integers of its own, and data frames write 42 as 42.0.
    if isinstance(image_id, np.integer | float) and image_id.is_integer():
        return int(image_id)
    raise UserError(
        f"In {name}, {reprlib.repr(image_id)} is not an image id. Use a whole number or text."
    )
