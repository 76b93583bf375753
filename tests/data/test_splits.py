import hashlib
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcap.data.records import CaptionedPhoto
from rlcap.data.splits import HELD_OUT, assign_splits, resolve_leaks, take_subset
from rlcap.runtime.errors import UserError


def photos(contents, split=None):
    return [
        CaptionedPhoto(Path(f"{split}-{i}"), ["a"], split, digest=digest, group=digest)
        for i, digest in enumerate(hashlib.sha256(b"%d" % each).hexdigest() for each in contents)
    ]


def leaks(some):
    return resolve_leaks(some)[1]


def split_of(some):
    return {photo.digest: photo.split for photo in assign_splits(some)[0]}


def sizes(some):
    return Counter(photo.split for photo in some)


@given(st.lists(st.integers(0, 30)).filter(lambda contents: len(set(contents)) >= 3))
def test_made_splits_are_never_empty_never_leak_and_ignore_the_order(contents):
    divided, _ = assign_splits(photos(contents))
    assert set(sizes(divided)) == {"train", "val", "test"}
    assert not leaks(divided)
    assert split_of(photos(contents)) == split_of(photos(reversed(contents)))


@given(st.sets(st.integers(0, 10**6), min_size=10, max_size=30))
def test_ten_photos_or_more_give_two_val_and_two_test_photos(contents):
    contents = list(contents)
    for source in (
        photos(contents),
        photos(contents[2:], "train") + photos(contents[:2], "test"),
        photos(contents[2:], "train") + photos(contents[:2], HELD_OUT),
    ):
        counts = sizes(assign_splits(source)[0])
        assert min(counts["train"], counts["val"], counts["test"]) >= 2


def test_a_larger_source_is_split_by_digest_alone():
    for digest, split in split_of(photos(range(100))).items():
        assert split == {0: "val", 1: "test"}.get(int(digest[:8], 16) * 10 // 16**8, "train")


@pytest.mark.parametrize("split", ["test", "val"])
def test_a_source_without_train_keeps_its_split(split):
    source = photos(range(20), split)
    divided, [note] = assign_splits(source)
    assert divided == source
    assert "for `eval` only" in note


def test_adding_photos_moves_none_and_a_tenth_each_is_held_out():
    few, many = split_of(photos(range(100))), split_of(photos(range(5000)))
    assert few.items() <= many.items()
    assert Counter(many.values()) == pytest.approx(
        {"train": 4000, "val": 500, "test": 500}, rel=0.1
    )


def test_given_splits_are_kept_and_a_leak_in_them_is_found():
    given_splits = photos([1, 2], "train") + photos([2], "val") + photos([1], "unused")
    assert assign_splits(given_splits) == (given_splits, [])
    assert leaks(given_splits) == [given_splits[1:3]]


def test_a_copy_leaves_training_for_val_and_val_for_test():
    given_splits = photos([1, 2, 3], "train") + photos([2, 3], "val") + photos([3], "test")
    resolved = [photo.split for photo in resolve_leaks(given_splits)[0]]
    assert resolved == ["train", "unused", "unused", "val", "unused", "test"]


def test_a_missing_val_split_is_taken_from_train():
    divided, [note] = assign_splits(photos([1, 2], "train") + photos([3], "test"))
    assert sizes(divided) == {"train": 1, "val": 1, "test": 1}
    assert divided[2].split == "test"
    assert "no val split" in note


def test_cocos_val_photos_are_halved():
    divided, _ = assign_splits(photos([0], "train") + photos(range(1, 51), HELD_OUT))
    assert sizes(divided) == {"train": 1, "val": 25, "test": 25}


@pytest.mark.parametrize(
    ("some", "message"),
    [
        (photos([1, 1, 2]), "at least 3 different photos, and it has 2"),
        (photos([1], "train"), "at least 2"),
        (photos([1, 2], "unused"), "No usable photo is in split train"),
    ],
)
def test_too_few_photos_are_refused(some, message):
    with pytest.raises(UserError, match=message):
        assign_splits(some)


def test_a_subset_tops_up_val_from_photos_that_it_does_not_train_on():
    whole = photos(range(50), "train") + photos(range(50, 53), "val") + photos([60, 61], "test")
    subset = take_subset(whole, 32, 8)
    assert sizes(subset) == {"train": 32, "val": 8, "test": 2}
    assert not leaks(subset)
    assert all(photo in subset for photo in whole[50:])
    with pytest.raises(UserError, match="cannot be taken from 50 and 3"):
        take_subset(whole, 46, 8)
