"""Sources as tools export them, the files that lie beside them, and the limits on their size."""

import json

import pytest

from rlcap.data import text
from rlcap.data.sources import formats, json_files
from rlcap.runtime.errors import UserError
from tests.data.samples import coco_document, read, write

CAPTIONS = {"0.jpg": ["A dog runs ."], "1.jpg": ["A cat sits ."], "2.jpg": ["The cow eats ."]}
PAIRS = [(name, caption) for name, [caption] in CAPTIONS.items()]
COCO = coco_document([(name, caption, None) for name, caption in PAIRS])


def table(image="{}", caption=str):
    return "image,caption\n" + "".join(f'"{image.format(n)}","{caption(c)}"\n' for n, c in PAIRS)


def entries(image="image", caption="caption", change=str):
    return [{image: name, caption: change(words)} for name, words in PAIRS]


def texts(pattern):
    return {pattern.format(name[0]): caption for name, caption in PAIRS}


def make(folder, files, photos=CAPTIONS):
    """Reading a source opens no photo, so they are empty files."""
    for name, content in (dict.fromkeys(photos, "") | files).items():
        write(folder / name, content if isinstance(content, str) else json.dumps(content))
    return folder


def captions(source):
    return {photo.path.name: photo.references for photo in source.photos}


FORMS = {
    "markers": {"x.csv": table(caption="<start> {} <end>".format)},
    "token lists": {"x.json": entries(change=str.split)},
    "token lists from pandas": {"x.csv": table(caption=str.split)},
    "nested token lists from pandas": {"x.csv": table(caption=lambda words: [words.split()])},
    "marked token lists": {"x.json": {n: [["<s>", *c.split(), "</s>"]] for n, c in PAIRS}},
    "karpathy's tokens": {
        "x.json": {
            "images": [
                {"filename": n, "split": "train", "sentences": [{"tokens": c.split()}]}
                for n, c in PAIRS
            ]
        }
    },
    "textcaps": {"train.json": {"name": "x", "data": entries("image_path", "caption_str")}},
    "annotations only": {"x.json": {"annotations": entries("image_id")}},
    "server paths": {"x.csv": table("/data/upload/3/{}")},
    "uploads": {"x.csv": table("/data/upload/3/0a1b2c3d-{}")},
    "local files": {"x.csv": table("/data/local-files/?d=pets%2F{}")},
    "windows paths": {"x.csv": table("C:\\Users\\me\\{}")},
    "urls": {"x.csv": table("https://example.org/a/{}?size=large")},
    ".caption": texts("{}.caption") | {"0.txt": "a note"},
    "texts folder": texts("texts/{}.txt") | {"labels/0.txt": "0 0.5 0.5 0.1 0.1"},
}


@pytest.mark.parametrize("form", FORMS)
def test_an_exported_source_gives_its_captions(tmp_path, form):
    source = read(make(tmp_path, FORMS[form]))
    assert (captions(source), source.missing, source.empty) == (CAPTIONS, {}, [])


STRAYS = {
    "dataset_info.json": {"description": "pets", "features": {"image": {}, "text": {}}},
    "settings.json": "{ // not even JSON",
    "instances.json": {"images": COCO["images"], "annotations": [{"image_id": 7, "bbox": []}]},
    "sizes.json": {"0.jpg": [64, 48]},
    "log.jsonl": '{"step": 1}\n{"step": 2}',
    "about_the_captions.txt": "Written in May.\nOne for each photo, in English.",
    "train.txt": "0.jpg\n1.jpg",
    "labels.csv": "0.jpg,1\n1.jpg,0",
    "metadata.csv": "file_name,label\n0.jpg,dog",
    "0.txt": "Retake this one",
    "broken.parquet": "",
    "backup.tar": "",
}


@pytest.mark.parametrize(
    "files",
    [
        {"x.csv": table()},
        {"x.txt": table()},
        {"a/x.json": COCO},
        {"x.json": entries()},
        {"x.csv": table(), "0.txt": "0 0.5 0.5", "1.txt": "1 0.5 0.5", "2.txt": "0 0.1 0.1"},
    ],
)
def test_stray_files_neither_win_nor_block(tmp_path, files):
    assert captions(read(make(tmp_path, STRAYS | files))) == CAPTIONS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": table(), "val.csv": "Bild,Titel\n0.jpg,A"}, r"val\.csv.*--image-column"),
        ({"x.json": json.dumps(COCO)[:-9], "old/x.json": COCO}, "not valid JSON"),
        ({"x.csv": "Bild,Titel\n0.jpg,A", "0.txt": "a note"}, "--image-column"),
        ({"x.json": {"0.jpg": ["dog", "running"]}}, "tokens of one caption or several"),
        ({"x.json": [{"images": ["0.jpg", "1.jpg"], "captions": ["A b", "C d"]}]}, "as many"),
        ({"x.csv": "/a/0.jpg,A dog\n/b/0.jpg,A cat"}, "could both be"),
        (texts("en/{}.txt") | texts("de/{}.txt"), "could be in .*de.* or .*en"),
    ],
)
def test_a_faulty_or_ambiguous_source_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read(make(tmp_path, files))


def test_flagged_captions_are_counted_and_a_test_file_without_captions_is_skipped(tmp_path):
    flagged = [
        {"image_id": 7, "caption": "asdf", flag: True} for flag in ("is_rejected", "is_precanned")
    ]
    train = COCO | {"annotations": COCO["annotations"] + flagged}
    files = {"annotations/train.json": train, "annotations/test.json": {"images": COCO["images"]}}
    source = read(make(tmp_path, files))
    assert (captions(source), source.flagged) == (CAPTIONS, 2)


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": [{"images": ["0.jpg", "1.jpg"], "text": "Two views"}]},
        {"x.csv": "file_names,text\n\"['0.jpg', '1.jpg']\",Two views"},
        {"x.csv": "image,text\n0.jpg; 1.jpg,Two views"},
        {"x.csv": "image_1,image_2,image_3,text\n0.jpg,1.jpg,,Two views"},
    ],
)
def test_each_photo_that_a_row_names_gets_its_caption(tmp_path, files):
    assert captions(read(make(tmp_path, files))) == {"0.jpg": ["Two views"], "1.jpg": ["Two views"]}


def test_texts_are_paired_within_their_split_or_with_the_photos_folder(tmp_path):
    files = {"train/texts/0.txt": "A dog", "val/texts/0.txt": "A cat", "val/texts/1.txt": "A cow"}
    make(tmp_path, files, ["train/images/0.jpg", "val/images/0.jpg", "train/images/1.jpg"])
    assert [(photo.split, photo.references) for photo in read(tmp_path).photos] == [
        ("train", ["A dog"]),
        ("val", ["A cat"]),
    ]
    source = read(tmp_path / "val/texts", images=tmp_path / "val/images")
    assert captions(source) == {"0.jpg": ["A cat"]}


def test_server_paths_match_by_their_folders_and_never_take_another_folders_photo(tmp_path):
    rows = "/srv/cats/0.jpg,A cat\n/srv/dogs/0.jpg,A dog\n/srv/dogs/1.jpg,A pup"
    source = read(make(tmp_path, {"x.csv": rows}, ["cats/0.jpg", "dogs/0.jpg", "cats/1.jpg"]))
    found = {photo.path.parent.name: photo.references for photo in source.photos}
    assert (found, len(source.missing)) == ({"cats": ["A cat"], "dogs": ["A dog"]}, 1)


def test_a_photo_may_have_500_captions_and_no_more(tmp_path):
    assert len(read(make(tmp_path, {"0.txt": "A dog\n" * 500})).photos[0].references) == 500
    with pytest.raises(UserError, match=r"line 501: 0\.jpg has more than 500 captions"):
        read(make(tmp_path, {"0.txt": "A dog\n" * 5000}))


@pytest.mark.parametrize("name", ["x.csv", "x.json", "0.txt"])
def test_a_gigabyte_file_is_refused_by_its_size(tmp_path, name):
    with (make(tmp_path, {}) / name).open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(UserError, match="over the limit of 800,000,000 bytes"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [("x.csv", "1,2,3\n", "no column"), ("x.jsonl", '{"loss": 1}\n', "no fields for photos")],
)
def test_a_large_file_without_captions_is_not_read_whole(
    tmp_path, monkeypatch, name, line, message
):
    monkeypatch.setattr(formats, "_MAX_PARSED_BYTES", text.HEAD_BYTES)
    monkeypatch.delattr(formats, "read_text")
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / name, line * 200_000))


def test_a_large_coco_file_is_recognised_by_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_MAX_PARSED_BYTES", text.HEAD_BYTES)
    document = {"images": COCO["images"], "padding": " " * 3_000_000} | COCO
    assert captions(read(make(tmp_path, STRAYS | {"x.json": document}))) == CAPTIONS


def test_too_many_json_values_are_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_JSON_VALUES", 5)
    with pytest.raises(UserError, match="over the limit of 5 JSON values"):
        read(write(tmp_path / "x.json", "[[],[],[],[]"))
