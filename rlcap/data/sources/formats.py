"""Which reader a caption file needs."""

from collections.abc import Iterator
from pathlib import Path

from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.coco import read_coco
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.delimited import read_delimited
from rlcap.data.sources.flickr import is_flickr, read_flickr
from rlcap.data.sources.karpathy import read_karpathy
from rlcap.data.sources.tables import read_json_lines, read_json_list, read_parquet
from rlcap.data.text import parse_json, read_text
from rlcap.runtime.errors import UserError

_OTHER_FILES = {
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"): 'a workbook. Save its sheet as "CSV UTF-8"',
    (".zip", ".tar", ".gz", ".tgz", ".7z"): "an archive. Unpack it, and give what it holds",
}


def read_file(file: Path, columns: Columns) -> Iterator[Record]:
    suffix = file.suffix.lower()
    for suffixes, advice in _OTHER_FILES.items():
        if suffix in suffixes:
            raise UserError(f"{file} is {advice}.")
    if is_photo_name(file.name):
        raise UserError(f"{file} is a photo. Give a caption file, or a folder that holds one.")
    if suffix == ".parquet":
        return read_parquet(file, columns)
    text = read_text(file)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json(text, file, columns)
    return read_flickr(text, file) if is_flickr(text) else read_delimited(text, file, columns)


def _read_json(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    first, _, rest = text.strip().partition("\n")
    several = first.rstrip().endswith("}") and rest.lstrip().startswith("{")
    if not first.startswith("[") and (several or file.suffix.lower() != ".json"):
        return read_json_lines(text, file, columns)
    match document := parse_json(text, file):
        case list():
            return read_json_list(document, file, columns)
        case {"annotations": _, "images": _}:
            return read_coco(document, file)
        case {"images": [{"sentences": _}, *_]}:
            return read_karpathy(document, file)
        case dict() if document and all(map(is_photo_name, document)):
            rows = [{"image": photo, "caption": text} for photo, text in document.items()]
            return read_json_list(rows, file, Columns())
    raise UserError(
        f"{file} is not in COCO's format (images and annotations) or in Karpathy's (images with "
        'sentences). Use one of them, or a list of {"image": ..., "caption": ...}.'
    )
