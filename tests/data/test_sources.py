import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap.data.splits import HELD_OUT
from rlcap.runtime.errors import UserError
from tests.data import samples
from tests.data.samples import by_photo, coco_document, draw_photos, read, write

ROWS = [
    ("a.jpg", "A dog runs, barking.", "train"),
    ("a.jpg", 'A sign says "stop"; a man waits', "train"),
    ("b c.jpg", "Un café près du lac", "val"),
    ("007.jpg", "Собака бежит", "test"),
]
# Formats with one caption on each line cannot hold line breaks, nor Flickr's a tab.
one_line = st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=20)
captions = st.tuples(one_line, one_line).map(lambda ends: "x".join(ends).strip())


def found(source):
    return {(photo.path.name, photo.split): photo.references for photo in source.photos}


@pytest.mark.parametrize("writer", samples.WITH_SPLITS + samples.WITHOUT_SPLITS)
@settings(max_examples=8)
@given(st.lists(captions, min_size=len(ROWS), max_size=len(ROWS)))
def test_every_format_gives_back_its_captions(writer, texts):
    rows = ROWS + [(name, text, split) for (name, _, split), text in zip(ROWS, texts, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        writer(Path(folder), rows, draw_photos)
        source = read(Path(folder))
    keeps_splits = writer in samples.WITH_SPLITS
    assert found(source) == by_photo((n, c, s if keeps_splits else None) for n, c, s in rows)
    assert not source.missing
    assert not source.empty


KEYS = "images annotations id image_id file_name caption filename sentences raw split path a.jpg"
keys = st.sampled_from(KEYS.split())
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from([1, "a.jpg", "train", "", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
)
pieces = st.sampled_from(["image", "caption", "a.jpg", "#0", '"', ",", "\t", "|", "\n", "['", "']"])


@settings(max_examples=200)
@given(
    st.tuples(st.sampled_from(["x.json", "x.jsonl"]), json_values.map(json.dumps).map(str.encode))
    | st.tuples(st.just("x.csv"), st.lists(pieces, min_size=5).map("".join).map(str.encode))
    | st.tuples(st.sampled_from(["x.csv", "x.json", "x.parquet"]), st.binary())
)
def test_any_file_gives_captions_or_a_message_that_names_it(file):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file[0])
        path.write_bytes(file[1])
        try:
            outcome = next(iter(read(path).missing))
        except UserError as error:
            outcome = str(error)
    assert str(path) in outcome


@pytest.mark.parametrize("year", ["2014", "2017"])
def test_coco_trains_on_its_train_folder_and_holds_out_its_val_folder(tmp_path, year):
    for part, rows in {"train": ROWS[:2], "val": ROWS[2:]}.items():
        draw_photos(tmp_path / f"{part}{year}", [name for name, _, _ in rows])
        file = tmp_path / "annotations" / f"captions_{part}{year}.json"
        write(file, json.dumps(coco_document(rows)))
    write(tmp_path / "annotations" / f"instances_val{year}.json", "not read")
    photos = {photo.path.name: (photo.split, photo.id) for photo in read(tmp_path).photos}
    assert photos == {
        "a.jpg": ("train", "7"),
        "b c.jpg": (HELD_OUT, "7"),
        "007.jpg": (HELD_OUT, "8"),
    }
    assert set(found(read(file))) == {("b c.jpg", None), ("007.jpg", None)}


def test_karpathys_restval_trains_and_keeps_cocos_id(tmp_path):
    draw_photos(tmp_path / "images", ["train2014/a.jpg", "val2014/a.jpg"])
    image = {"filename": "a.jpg", "split": "restval", "cocoid": 42, "sentences": [{"raw": "A b"}]}
    write(tmp_path / "dataset_coco.json", json.dumps({"images": [image | {"filepath": "val2014"}]}))
    [photo] = read(tmp_path).photos
    assert photo[:4] == (tmp_path / "images/val2014/a.jpg", ["A b"], "train", "42")


def test_the_broken_line_of_kaggles_flickr30k_is_read(tmp_path):
    draw_photos(tmp_path, ["1.jpg"])
    text = "image_name| comment_number| comment\n1.jpg| 3| A dog .\n1.jpg| 4   A dog runs ."
    source = read(write(tmp_path / "results.csv", text))
    assert found(source) == {("1.jpg", None): ["A dog .", "A dog runs ."]}


def test_real_flickr8k_is_the_same_officially_and_from_kaggle(shared_data):
    official = read(shared_data / "flickr8k")
    kaggle = read(shared_data / "flickr8k-kaggle/captions.txt", images=shared_data / "flickr8k")
    assert {p.path: p.references for p in official.photos} == {
        p.path: p.references for p in kaggle.photos
    }
    assert sum(len(photo.references) for photo in official.photos) == 40455
    assert sum(photo.split == "unused" for photo in official.photos) == 91
    assert list(official.missing.values()) == [5]


def test_folders_named_for_splits_give_sidecars_their_splits(tmp_path):
    for name in ("train/1", "test/1"):
        draw_photos(tmp_path, [f"{name}.png"])
        write(tmp_path / f"{name}.png.txt", f"\ufeffFrom {name}\r\n\r\n")
    draw_photos(tmp_path, ["train/bare.png"])
    source = read(tmp_path)
    assert found(source) == {
        ("1.png", "train"): ["From train/1"],
        ("1.png", "test"): ["From test/1"],
    }
    assert len(source.empty) == 1
    assert "bare.png" in source.empty[0]


def test_a_folder_that_is_only_partly_captioned_is_read(tmp_path):
    draw_photos(tmp_path, ["1.jpg", "2.jpg", "3.jpg"])
    write(tmp_path / "1.txt", "A dog")
    source = read(tmp_path)
    assert (found(source), len(source.empty)) == ({("1.jpg", None): ["A dog"]}, 2)


def test_the_shards_of_a_table_are_read_together(tmp_path):
    draw_photos(tmp_path, ["0.jpg", "1.jpg"])
    for shard in (0, 1):
        write(tmp_path / f"train-0000{shard}-of-00002.csv", f"image,caption\n{shard}.jpg,A dog")
    assert list(found(read(tmp_path))) == [("0.jpg", None), ("1.jpg", None)]


def test_tables_named_for_splits_find_their_own_photos(tmp_path):
    for split in ("train", "val"):
        draw_photos(tmp_path / split, ["1.jpg"])
        write(tmp_path / f"{split}.csv", "image,caption\n1.jpg,A dog")
    assert {(p.path.parent.name, p.split) for p in read(tmp_path).photos} == {
        ("train", "train"),
        ("val", "val"),
    }


@pytest.mark.parametrize(
    "names",
    [
        ["a.csv", "b.csv"],
        ["train.csv", "train_old.csv"],
        ["train 2.csv", "train.csv", "val.csv"],
        ["metadata.csv", "metadata.jsonl"],
        ["dataset_coco.json", "dataset_flickr8k.json"],
    ],
)
def test_a_folder_with_several_caption_files_is_not_guessed_at(tmp_path, names):
    for name in names:
        write(tmp_path / name, "")
    with pytest.raises(UserError, match=f"(?s)several files.*{names[0]}.*{names[1]}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.json", '{"images": [],\n"annotations": [,]}', "line 2, column 17 is not valid JSON"),
        ("x.json", '{"images": [], "annotations": [{"image_id": 1}]}', "no image has the id 1"),
        ("x.json", '{"a.jpg": "A dog", "a.jpg": "A cat"}', "'a.jpg' more than once"),
        ("x.json", '{"version": 1}', "not in COCO's format"),
        ("x.json", "[" * 100_000, "cannot be read as JSON"),
        ("x.jsonl", '{"image": "a.jpg", "text": "A"}\n\n{"image"', "line 3, column 9"),
        ("x.jsonl", '{"image": "a.jpg", "text": {"en": "A"}}', "line 1: 'caption' holds a dict"),
        ("x.jsonl", '{"image": "a.jpg", "text": "A \\ud83d"}', "line 1.* not valid Unicode"),
        ("x.token", "a.jpg#0\tA dog\nA cat", "line 2 is not of the form"),
        ("x.xlsx", "", "CSV UTF-8"),
        ("x.parquet", "image,caption", "cannot be read as Parquet"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / name, text))


@pytest.mark.parametrize(
    "spelling",
    ["sub/Café.jpg", "sub\\Café.jpg", "SUB/CAFE\u0301.JPG", "Café.jpg", "Café", "./sub/Café.jpg"],
)
def test_a_photo_is_found_however_its_name_was_typed(tmp_path, spelling):
    draw_photos(tmp_path, ["sub/Café.jpg", "__MACOSX/Café.jpg"])
    [photo] = read(write(tmp_path / "x.csv", f"image,caption\n{spelling},A dog")).photos
    assert photo.path == tmp_path / "sub/Café.jpg"


def test_a_missing_photo_is_not_replaced_by_one_of_the_same_name(tmp_path):
    draw_photos(tmp_path, ["1.jpg", "old/2.jpg", "dogs/3.jpg"])
    source = read(write(tmp_path / "x.csv", "image,caption\n1.jpg,A\n2.jpg,B\ncats/3.jpg,C"))
    assert list(found(source)) == [("1.jpg", None)]
    assert len(source.missing) == 2


@pytest.mark.parametrize("other", ["dogs/1.jpg", "dogs/old/1.jpg"])
def test_a_name_that_fits_two_photos_is_refused(tmp_path, other):
    draw_photos(tmp_path, ["cats/1.jpg", other])
    file = write(tmp_path / "x.csv", "image,caption\n1.jpg,A cat")
    with pytest.raises(UserError, match=r"line 2: '1\.jpg' could be .*cats.* or .*dogs"):
        read(file)
    assert read(file, images=tmp_path / "cats").photos[0].path == tmp_path / "cats/1.jpg"
