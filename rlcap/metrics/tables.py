"""Results and references in the forms that `prepare` reads. The photos need not be there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcap.data.downloads import download
from rlcap.data.locating import locate
from rlcap.data.scenes import scenes
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.formats import read_file
from rlcap.data.sources.reading import read_parts
from rlcap.data.store import TABLE, Dataset
from rlcap.metrics.photo_matching import ReferencePhoto

_FORMULA_GUARD = re.compile(r"^'(?=[-=+@\t\r])")  # what `rlcap caption --csv` adds

_Reference = tuple[str, ReferencePhoto, str, bool]  # an id, its photo, a caption, and if flagged


def result_entries(file: Path) -> list[dict[str, str]]:
    """A table's rows, as `rlcap caption --json` gives them."""
    is_csv = file.suffix.lower() in (".csv", ".tsv")

    def text(cell: str) -> str:
        return _FORMULA_GUARD.sub("", cell) if is_csv else cell

    records = read_file(file, Columns())
    return [{"image": text(each.photo), "caption": text(each.caption)} for each in records]


def reference_entries(
    source: Path, images: Path | None, columns: Columns
) -> tuple[list[dict[str, Any]], dict[str, ReferencePhoto]]:
    """COCO's annotations, and the photo of each id. `source` may also be a prepared dataset."""
    entries, photos = [], {}
    for image_id, photo, caption, flagged in _references(source, images, columns):
        entries.append({"image_id": image_id, "caption": caption, "is_rejected": flagged})
        photos[image_id] = photo
    return entries, photos


def _references(source: Path, images: Path | None, columns: Columns) -> Iterator[_Reference]:
    if (source / TABLE).exists():
        table = Dataset(source).table.select(["id", "path", "split", "references"])
        for image_id, path, split, captions in zip(*table.to_pydict().values(), strict=True):
            file = path if os.path.isfile(path) else None  # noqa: PTH113 (takes any text)
            photo = ReferencePhoto(path, file, split)
            yield from ((image_id, photo, caption, False) for caption in captions)
    elif source.exists():
        yield from _from_source(source.absolute(), images, columns)
    elif str(source) == "scenes":
        for split, group in scenes().items():
            for scene in group:
                photo = ReferencePhoto(f"{scene.name}.png", None, split)
                yield from ((scene.name, photo, caption, False) for caption in scene.captions())
    else:
        yield from _from_source(download(str(source)), images, columns)


def _from_source(source: Path, images: Path | None, columns: Columns) -> Iterator[_Reference]:
    for raw, split, folders in read_parts(source, images, columns, Path(os.devnull)):
        records = [
            record._replace(photo=record.photo.strip(), split=record.split or split)
            for record in raw
            if record.photo.strip() and any(map(str.isalnum, record.caption))
        ]
        found = locate([r for r in records if not r.embedded], [images] if images else folders)
        for name, caption, _, own_split, image_id, embedded, flagged in records:
            path = name if embedded else found.get((name, own_split))
            file = str(path) if path else None
            key = image_id or file or (f"{name} ({own_split})" if own_split else name)
            yield key, ReferencePhoto(name, file, own_split), caption.strip(), flagged
