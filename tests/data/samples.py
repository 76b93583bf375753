"""Small photos, and the same captions written in every format that `prepare` reads.

A writer takes a folder and rows of (photo, caption, split), and puts the photos where that
format's users have them with `place(folder, names)`.
"""

import csv
import io
import json
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from rlcap.data.sources.columns import Columns
from rlcap.data.sources.reading import read_source


def draw_photos(folder, names):
    """A different picture for each name, and always the same one."""
    for name in names:
        noise = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(6, 8, 3))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.astype(np.uint8)).resize((64, 48)).save(folder / name)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file


def jpeg(number):
    """The bytes of a different picture for each number."""
    noise = np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((64, 48)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def write_tar(file, members):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file


def write_parquet(file, rows, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), file, **options)
    return file


def write_table(file, rows, **dialect):
    with file.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out, **dialect).writerows(rows)
    return file


def read(path, images=None, **columns):
    return read_source(path, images, Columns(**columns), path / "out")


def by_photo(rows):
    photos = {}
    for name, caption, split in rows:
        photos.setdefault((name, split), []).append(caption)
    return photos


def _names(rows):
    return sorted({name for name, _, _ in rows})


def _numbered(rows):
    return [
        (name, number, caption)
        for (name, _), captions in by_photo(rows).items()
        for number, caption in enumerate(captions)
    ]


def _token_lines(rows):
    return "".join(f"{name}#{number}\t{caption}\n" for name, number, caption in _numbered(rows))


def coco_document(rows):
    ids = {name: number for number, name in enumerate(reversed(_names(rows)), 7)}
    return {
        "images": [{"id": id_, "file_name": name} for name, id_ in ids.items()],
        "annotations": [{"image_id": ids[name], "caption": caption} for name, caption, _ in rows],
    }


def flickr8k(folder, rows, place):
    place(folder / "Flicker8k_Dataset", _names(rows))
    text = folder / "Flickr8k_text"
    write(text / "Flickr8k.token.txt", _token_lines(rows))
    write(text / "Flickr8k.lemma.token.txt", _token_lines(rows[:1]))
    for split, title in {"train": "train", "val": "dev", "test": "test"}.items():
        names = _names([row for row in rows if row[2] == split])
        write(text / f"Flickr_8k.{title}Images.txt", "\n".join(names))


def karpathy(folder, rows, place):
    place(folder / "images", _names(rows))
    images = [
        {"filename": name, "split": split, "sentences": [{"raw": text} for text in captions]}
        for (name, split), captions in by_photo(rows).items()
    ]
    write(folder / "dataset_flickr8k.json", json.dumps({"images": images}))


def csv_table(folder, rows, place):
    place(folder / "photos", _names(rows))
    write_table(folder / "captions.csv", [("image", "caption", "split"), *rows])


def tsv_table(folder, rows, place):
    place(folder, _names(rows))
    write_table(folder / "labels.tsv", [("File Name", "Text", "Split"), *rows], delimiter="\t")


def json_lines(folder, rows, place):
    place(folder / "photos", _names(rows))
    entries = [{"path": f"photos/{n}", "caption": c, "split": s} for n, c, s in rows]
    write(folder / "data.jsonl", "\n".join(json.dumps(e, ensure_ascii=False) for e in entries))


def parquet(folder, rows, place):
    place(folder, _names(rows))
    entries = [{"image": n, "captions": c, "split": s} for (n, s), c in by_photo(rows).items()]
    pq.write_table(pa.Table.from_pylist(entries), folder / "data.parquet")


def hugging_face_splits(folder, rows, place):
    for split in {split for _, _, split in rows}:
        part = [row for row in rows if row[2] == split]
        home = folder / {"val": "validation"}.get(split, split)
        place(home, _names(part))
        entries = [{"file_name": name, "text": text} for (name, _), text in by_photo(part).items()]
        write(home / "metadata.jsonl", "\n".join(map(json.dumps, entries)))


def hugging_face(folder, rows, place):
    place(folder, _names(rows))
    write_table(folder / "metadata.csv", [("file_name", "text"), *(row[:2] for row in rows)])


def coco_file(folder, rows, place):
    place(folder / "images", _names(rows))
    write(folder / "annotations" / "captions.json", json.dumps(coco_document(rows)))


def flickr8k_kaggle(folder, rows, place):
    place(folder / "Images", _names(rows))
    write_table(folder / "captions.txt", [("image", "caption"), *(row[:2] for row in rows)])


def flickr30k(folder, rows, place):
    place(folder / "flickr30k-images", _names(rows))
    write(folder / "results_20130124.token", _token_lines(rows))


def flickr30k_kaggle(folder, rows, place):
    """Kaggle's archive holds everything twice, one copy inside the other."""
    lines = [f"{name}| {number}| {caption}" for name, number, caption in _numbered(rows)]
    for home in (folder / "flickr30k_images", folder / "flickr30k_images" / "flickr30k_images"):
        place(home / "flickr30k_images", _names(rows))
        write(home / "results.csv", "\n".join(["image_name| comment_number| comment", *lines]))


def sidecars(folder, rows, place):
    place(folder, _names(rows))
    for (name, _), captions in by_photo(rows).items():
        write((folder / name).with_suffix(".txt"), "\n".join(captions))


WITH_SPLITS = [flickr8k, karpathy, csv_table, tsv_table, json_lines, parquet, hugging_face_splits]
WITHOUT_SPLITS = [hugging_face, coco_file, flickr8k_kaggle, flickr30k, flickr30k_kaggle, sidecars]
