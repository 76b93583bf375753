import json
import random

import numpy as np
import pytest

from rlcap.data.embedded import read_photo_bytes
from rlcap.data.photos import PhotoError, load_photo
from rlcap.runtime.errors import UserError
from tests.data.samples import jpeg, read, write, write_parquet, write_tar

PHOTOS = [jpeg(number) for number in range(100)]


def contents(source):
    return [(read_photo_bytes(photo.path), photo.references) for photo in source.photos]


@pytest.mark.parametrize(
    "cells",
    [
        lambda photo: {"image": {"bytes": photo, "path": "same.jpg"}, "filename": "same.jpg"},
        lambda photo: {"jpg": photo},
        lambda photo: {"images": [{"bytes": photo, "path": None}]},
    ],
)
def test_photos_in_a_parquet_table_are_read_in_any_order(tmp_path, cells):
    rows = [cells(photo) | {"text": f"Photo {i}"} for i, photo in enumerate(PHOTOS)]
    write_parquet(tmp_path / "data/0000.parquet", rows[:90], row_group_size=70)
    write_parquet(tmp_path / "data/0001.parquet", rows[90:])
    source = read(tmp_path)
    assert contents(source) == [(photo, [f"Photo {i}"]) for i, photo in enumerate(PHOTOS)]
    for i in random.Random(0).sample(range(100), 30):
        pixels = load_photo(str(source.photos[i].path), 8)
        np.testing.assert_array_equal(pixels, load_photo(PHOTOS[i], 8))


@pytest.mark.parametrize("splits", [["test"], ["test", "train"]])
def test_the_names_of_shards_give_their_splits(tmp_path, splits):
    for split in splits:
        rows = [{"image": PHOTOS[0], "text": "A dog"}]
        write_parquet(tmp_path / f"data/{split}-00000-of-00001.parquet", rows)
    assert [photo.split for photo in read(tmp_path).photos] == splits


@pytest.mark.parametrize(
    ("photo", "text", "content"),
    [
        ("0.jpg", "0.txt", "\ufeffA dog\r\nA pup\r\n"),
        ("./é/" + "long" * 40 + ".v2.JPG", "./é/" + "long" * 40 + ".v2.caption", "A dog\nA pup"),
        ("0.image.jpg", "0.caption.txt", "A dog\nA pup"),
        ("0.jpg", "0.json", json.dumps({"url": "x", "captions": ["A dog", "A pup"]})),
    ],
    ids=["txt", "long name", "webdataset key", "json"],
)
def test_a_webdataset_shard_pairs_its_files(tmp_path, photo, text, content):
    members = {"._0.jpg": "", "bare.jpg": PHOTOS[1], text: content, photo: PHOTOS[0]}
    write_tar(tmp_path / "00000.tar", members)
    write_parquet(tmp_path / "00000.parquet", [{"url": "x", "caption": "A dog"}])
    write(tmp_path / "00000_stats.json", '{"count": 2}')
    source = read(tmp_path)
    assert contents(source) == [(PHOTOS[0], ["A dog", "A pup"])]
    assert ["bare.jpg" in message for message in source.empty] == [True]


@pytest.mark.parametrize("size", [100, 1024, 1100, 2000])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, size):
    members = {"0.txt": "A dog", "0.jpg": PHOTOS[0]}
    whole = write_tar(tmp_path / "00000.tar", members).read_bytes()
    (tmp_path / "00001.tar").write_bytes(whole[:size])
    with pytest.raises(UserError, match=r"00001\.tar cannot be read"):
        read(tmp_path)


def test_an_address_in_a_repacked_shard_does_not_give_another_photo(tmp_path):
    file = write_tar(tmp_path / "x.tar", {"0.jpg": PHOTOS[0], "0.txt": "A dog"})
    [photo] = read(file).photos
    assert str(photo.path) == f"{file}::0.jpg#0"
    write_tar(file, {"1.jpg": PHOTOS[1], "0.jpg": PHOTOS[0]})
    with pytest.raises(PhotoError, match="has changed"):
        load_photo(photo.path, 8)
