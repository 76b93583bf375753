"""Assigns photos to the train, val and test splits.

Every choice depends only on a photo's `group`, which is a digest of its content. So it is the same
on every machine and for every source format, and copies of a photo stay together.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from rlcap.data.records import CaptionedPhoto
from rlcap.runtime.errors import UserError

HELD_OUT = "val+test"
"""The split of COCO's val photos, which are halved because its test captions are not public."""

_SHARE = 0.1  # of the photos, in each of the val and test splits that rlcap makes
# CIDEr needs two photos. Smaller sources than this only get splits that are not empty.
_MIN_HELD_OUT, _MIN_SOURCE_SIZE = 2, 10
_PRIORITY = ("test", HELD_OUT, "val", "train")
_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "unused": "unused",
}


def split_named(name: str, where: str) -> str:
    """The split that a cell or a field means."""
    try:
        return _NAMES[name.strip().lower()]
    except KeyError:
        raise UserError(
            f"{where}: the split is {name!r}. Write train, val, test or unused."
        ) from None


def split_in_path(path: PurePath) -> str | None:
    """The split that a path such as `val2017/` or `data/captions_train.csv` names, if just one."""
    named = {_NAMES[word] for word in re.findall("[a-z]+", str(path).lower()) if word in _NAMES}
    return named.pop() if len(named) == 1 else None


def assign_splits(photos: Sequence[CaptionedPhoto]) -> tuple[list[CaptionedPhoto], list[str]]:
    """Keeps the given splits and makes those that are missing. Also returns what it did."""
    given = {photo.split for photo in photos}
    if given == {None}:
        photos = _top_up(_hold_out(photos, None, ["val", "test"]), ["val", "test"])
        return photos, ["The source has no splits: about 10% each became val and test."]
    if HELD_OUT in given:
        photos = _top_up(_halve(photos), ["val", "test"])
        return photos, ["COCO has no test captions: half of its val photos became test."]
    if not given & {"train", "val", "test"}:
        raise UserError("No usable photo is in split train, val or test. Give some photos one.")
    if "train" not in given:
        return list(photos), ["The source has no train split: the dataset is for `eval` only."]
    if "val" not in given:
        photos = _top_up(_hold_out(photos, "train", ["val"]), ["val"])
        return photos, ["The source has no val split: about 10% of train became val."]
    return list(photos), []


def take_subset(photos: Sequence[CaptionedPhoto], train: int, val: int) -> list[CaptionedPhoto]:
    """That many distinct photos of train and of val, and all of test.

    If val has too few, the rest come from train: COCO 2017 has fewer than the paper used.
    """
    training, validating = _sorted_groups(photos, "train"), _sorted_groups(photos, "val")[:val]
    lacking = val - len(validating)
    if min(train, val) < 1 or train + lacking > len(training):
        raise UserError(
            f"A subset of {train:,} training and {val:,} validation photos cannot be taken from "
            f"{len(training):,} and {len(_sorted_groups(photos, 'val')):,}. Change --subset."
        )
    moves = {("train", digest): "train" for digest in training[lacking : lacking + train]}
    moves |= {("train", digest): "val" for digest in training[:lacking]}
    moves |= {("val", digest): "val" for digest in validating}
    return [
        photo._replace(split=moves.get((str(photo.split), photo.group), photo.split))
        for photo in photos
        if photo.split == "test" or (photo.split, photo.group) in moves
    ]


def resolve_leaks(
    photos: Sequence[CaptionedPhoto],
) -> tuple[list[CaptionedPhoto], list[list[CaptionedPhoto]]]:
    """Keeps a photo's copies in one of their given splits: test before val, val before train.

    The others become unused. It also returns each such group of copies, as it was given.
    """
    groups = defaultdict(list)
    for photo in photos:
        if photo.split in _PRIORITY:
            groups[photo.group].append(photo)
    leaks = [group for group in groups.values() if len({photo.split for photo in group}) > 1]
    kept = {group[0].group: min((p.split for p in group), key=_PRIORITY.index) for group in leaks}
    return [
        photo
        if kept.get(photo.group, photo.split) == photo.split
        else photo._replace(split="unused")
        for photo in photos
    ], leaks


def _hold_out(
    photos: Sequence[CaptionedPhoto], pool: str | None, splits: list[str]
) -> list[CaptionedPhoto]:
    """Gives each of `splits` its share of the pool, and train the rest.

    Only a photo's digest decides, so adding photos moves no others, unless a split is too small.
    """
    digests = _sorted_groups(photos, pool, at_least=len(splits) + 1)
    members: dict[str, list[str]] = {split: [] for split in ("train", *splits)}
    for digest in digests:
        slot = int(int(digest[:8], 16) / 16**8 / _SHARE)
        members[splits[slot] if slot < len(splits) else "train"].append(digest)
    for group in members.values():
        if not group:
            group.append(max(members.values(), key=len).pop())
    return _move(photos, pool, members)


def _top_up(photos: list[CaptionedPhoto], splits: list[str]) -> list[CaptionedPhoto]:
    """Moves photos from the largest split into any of `splits` that is too small to score."""
    if len(photos) < _MIN_SOURCE_SIZE:
        return photos
    for split in splits:
        while len(_sorted_groups(photos, split)) < _MIN_HELD_OUT:
            largest = max(("train", *splits), key=lambda name: len(_sorted_groups(photos, name)))
            *kept, moved = _sorted_groups(photos, largest)
            if len(kept) < _MIN_HELD_OUT:
                break
            photos = _move(photos, largest, {largest: kept, split: [moved]})
    return photos


def _halve(photos: Sequence[CaptionedPhoto]) -> list[CaptionedPhoto]:
    digests = _sorted_groups(photos, HELD_OUT, at_least=2)
    half = len(digests) // 2
    return _move(photos, HELD_OUT, {"val": digests[:half], "test": digests[half:]})


def _sorted_groups(
    photos: Sequence[CaptionedPhoto], split: str | None, at_least: int = 0
) -> list[str]:
    digests = sorted({photo.group for photo in photos if photo.split == split})
    if len(digests) < at_least:
        raise UserError(
            f"Dividing {f'split {split}' if split else 'the source'} takes at least {at_least} "
            f"different photos, and it has {len(digests)}. Add photos."
        )
    return digests


def _move(
    photos: Sequence[CaptionedPhoto], pool: str | None, members: dict[str, list[str]]
) -> list[CaptionedPhoto]:
    split_of = {digest: split for split, digests in members.items() for digest in digests}
    return [
        photo._replace(split=split_of[photo.group]) if photo.split == pool else photo
        for photo in photos
    ]
