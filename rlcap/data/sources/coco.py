"""COCO's caption files: a list of images, and a list of annotations that point at them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcap.data.records import Record
from rlcap.data.sources.fields import caption_field, is_flagged, objects, text_field
from rlcap.runtime.errors import UserError


def read_coco(document: dict[str, Any], file: Path) -> Iterator[Record]:
    """An image that no annotation mentions yields an empty caption, so that it is reported."""
    images: dict[str, Record] = {}
    for where, image in objects(document, "images", str(file)):
        id_ = text_field(image, "id", where)
        record = Record(text_field(image, "file_name", where), "", where, id=id_)
        if images.setdefault(id_, record).photo != record.photo:
            raise UserError(f"{where}: another image has the id {id_}. Give each its own.")
    mentioned = set()
    for where, annotation in objects(document, "annotations", str(file)):
        id_ = text_field(annotation, "image_id", where)
        if id_ not in images:
            raise UserError(f"{where}: no image has the id {id_}. Add it, or remove the caption.")
        mentioned.add(id_)
        for caption in caption_field(annotation, "caption", where):
            yield Record(images[id_].photo, caption, where, id=id_, flagged=is_flagged(annotation))
    yield from (record for id_, record in images.items() if id_ not in mentioned)
