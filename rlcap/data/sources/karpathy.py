"""Karpathy's `dataset_*.json`: a list of images, each with its split and its sentences."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcap.data.records import Record
from rlcap.data.sources.fields import caption_field, objects, text_field
from rlcap.data.splits import split_named


def read_karpathy(document: dict[str, Any], file: Path) -> Iterator[Record]:
    for where, image in objects(document, "images", str(file)):
        photo = text_field(image, "filename", where)
        if image.get("filepath"):
            photo = f"{text_field(image, 'filepath', where)}/{photo}"
        split = split_named(text_field(image, "split", where), where)
        id_ = text_field(image, "cocoid", where) if "cocoid" in image else None
        captions = []
        for place, sentence in objects(image, "sentences", where):
            name = "tokens" if "tokens" in sentence and "raw" not in sentence else "raw"
            captions += caption_field(sentence, name, place)
        for caption in captions or [""]:
            yield Record(photo, caption, where, split, id_)
