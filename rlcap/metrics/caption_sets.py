"""Captions by image, from the loaded value of COCO's files or from a mapping."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlcap.data.markers import strip_markers
from rlcap.data.token_lists import captions_from_lists
from rlcap.data.tokenizer import MAX_CHARACTERS
from rlcap.metrics.photo_matching import ReferencePhoto
from rlcap.runtime.errors import UserError

_EXAMPLE_ENTRY = '{"image_id": 42, "caption": "a cat"}'
_FLAG_IS_SET = (True, "true", "True", "TRUE", "1")


@dataclass(frozen=True)
class CaptionSet:
    """Captions by image. The ids are text, so that 42 and "42" are one image."""

    name: str  # for messages: its file, or its role
    images: dict[str, list[str]]
    ids: dict[str, int | str]  # each id as it was given
    flagged: list[str]  # the image of each caption left out as is_rejected or is_precanned
    marked: int  # how many captions had start or end markers removed
    photos: dict[str, ReferencePhoto] = field(default_factory=dict)  # where an id is not the name
    unmatched: Sequence[str] = ()  # the results that were left out for having no references

    def all_captions(self) -> list[str]:
        return [caption for captions in self.images.values() for caption in captions]


def caption_set(value: Any, name: str, one_caption_each: bool = False) -> CaptionSet:
    ids, values, flagged = _columns(value, name)
    if not set(map(type, ids)) <= {int, str}:
        ids = [_image_id(image_id, name) for image_id in ids]
    if set(map(type, values)) != {str}:
        ids, values = _expand_lists(ids, values, name, one_caption_each)
    if not values:
        reason = " that are not flagged as rejected or precanned" if flagged else ""
        raise UserError(f"There are no captions in {name}{reason}. Give a split that has some.")
    if len(longest := max(values, key=len)) > MAX_CHARACTERS:
        raise UserError(
            f"In {name}, a caption of image {ids[values.index(longest)]!r} has {len(longest):,} "
            f"characters. Shorten it to {MAX_CHARACTERS:,} or fewer."
        )
    keys = list(map(str, ids))
    images: dict[str, list[str]] = {key: [] for key in dict.fromkeys(keys)}
    marked = 0
    for key, caption in zip(keys, values, strict=True):
        images[key].append(stripped := strip_markers(caption))
        marked += stripped != caption
    return CaptionSet(name, images, dict(zip(keys, ids, strict=True)), flagged, marked)


def _columns(value: Any, name: str) -> tuple[list[Any], list[Any], list[str]]:
    """The image id and the caption value of each entry, and the images of flagged entries."""
    if isinstance(value, Mapping):
        if "annotations" not in value and "images" not in value:
            return list(value), list(value.values()), []
        value = value.get("annotations")
    if not isinstance(value, list | tuple):
        raise UserError(
            f"Found no captions in {name}. "
            f'Give a list of entries like {_EXAMPLE_ENTRY}, alone or under "annotations".'
        )
    ids, captions, flagged = [], [], []
    for number, entry in enumerate(value, 1):
        try:
            image_id = entry["image_id"] if "image_id" in entry else entry["image"]
            caption = entry["caption"]
        except KeyError, TypeError:
            raise UserError(
                f"Entry {number} of {name} is {reprlib.repr(entry)}. "
                f'Each needs an "image_id" or "image", and a "caption", like {_EXAMPLE_ENTRY}.'
            ) from None
        if ("is_rejected" in entry or "is_precanned" in entry) and _is_flagged(entry):
            flagged.append(str(_image_id(image_id, name)))
        else:
            ids.append(image_id)
            captions.append(caption)
    return ids, captions, flagged


def _is_flagged(entry: Mapping[str, Any]) -> bool:
    """VizWiz flags spam as rejected, and its stock text for unusable photos as precanned."""
    return entry.get("is_rejected") in _FLAG_IS_SET or entry.get("is_precanned") in _FLAG_IS_SET


def _expand_lists(
    ids: list[Any], values: list[Any], name: str, one_caption_each: bool
) -> tuple[list[Any], list[str]]:
    """One id and one string for each caption, from values that may be lists of either kind."""
    groups: list[Sequence[str]] = []
    flat_lists = []  # positions of the lists of strings, which may be tokens or captions
    for image_id, value in zip(ids, values, strict=True):
        if _is_list_of_text(value) and (value or not one_caption_each):
            flat_lists.append(len(groups))
            groups.append(value)
        else:
            items = value if isinstance(value, list | tuple) and value else [value]
            groups.append([text for item in items for text in _captions(item, image_id, name)])
    lists = [groups[position] for position in flat_lists]
    decided = captions_from_lists(lists, name, one_caption_each=one_caption_each)
    for position, captions in zip(flat_lists, decided, strict=True):
        groups[position] = captions
    repeated_ids = [image_id for image_id, group in zip(ids, groups, strict=True) for _ in group]
    return repeated_ids, [caption for group in groups for caption in group]


def _captions(value: Any, image_id: int | str, name: str) -> list[str]:
    """Reads a value in the place of one caption. A list there is tokens unless it has sentences."""
    if isinstance(value, str):
        return [value]
    if _is_list_of_text(value):
        return captions_from_lists([value], name, one_caption_each=True)[0] or [""]
    raise UserError(
        f"In {name}, the caption of image {image_id!r} is {reprlib.repr(value)}. "
        'Give it as text, or as "" if there is none.'
    )


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _image_id(image_id: Any, name: str) -> int | str:
    if type(image_id) is int or isinstance(image_id, str):
        return image_id
    # numpy has its own integer types, and data frames write 42 as 42.0.
    if isinstance(image_id, np.integer | float) and image_id.is_integer():
        return int(image_id)
    raise UserError(
        f"In {name}, {reprlib.repr(image_id)} is not an image id. Use a whole number or text."
    )
