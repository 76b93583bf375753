"""The report's thumbnails. The run keeps a copy of each, so they outlast the original photos."""

import base64
import html
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from rlcap.data.photos import load_photo
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.runs import REPORT, THUMBNAILS

_EARLIER_REPORT = "report.previous.html"
_SIDE = 176
_SHOWN_REFERENCES = 3
# The `card` macro of base.html, as every release has written it. All text in it is escaped.
_PICTURE = re.compile(r'<img src="data:image/jpeg;base64,([A-Za-z0-9+/=]+)" alt="([^"]*)">')
_REFERENCE = re.compile(r"<dd>([^<]*)</dd>")


def update_thumbnails(
    folder: Folder, photos: Sequence[Mapping[str, Any]], keep_also: Iterable[str] = ()
) -> dict[str, str]:
    """Stores and returns a base64 JPEG by path, for `photos` and for the paths in `keep_also`.

    A stored thumbnail is preferred, since the path may lead to another photo by now.
    """
    stored = folder.read_json(THUMBNAILS) if folder.has(THUMBNAILS) else {}
    page = folder.read(REPORT) if folder.has(REPORT) and not stored else b""
    known = stored or _from_earlier_page(page.decode(errors="replace"), photos)
    paths = dict.fromkeys([*(photo["path"] for photo in photos), *keep_also])
    thumbnails = {path: jpeg for path in paths if (jpeg := known.get(path) or _from_photo(path))}
    if any(photo["path"] not in thumbnails for photo in photos):
        # Photos are gone, so pictures that the new page does not show may be the only copies.
        thumbnails = stored | thumbnails
        if len(_PICTURE.findall(page.decode(errors="replace"))) > len(known):
            folder.write(_EARLIER_REPORT, page)
    if thumbnails != stored:
        folder.write_json(THUMBNAILS, thumbnails)
    return thumbnails


def _from_photo(path: str) -> str | None:
    try:
        pixels = load_photo(path, _SIDE)
    except UserError:
        return None  # training needs only the features, so the photos may be elsewhere
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def _from_earlier_page(page: str, photos: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Before 0.4.0, the page held the only copy. It shows a file name and references, not a path.

    Photos that share both are matched in their order on the page, if all of them have a picture.
    """
    pictures, paths = defaultdict(list), defaultdict(list)
    for card in page.split("<figure>")[1:]:
        if picture := _PICTURE.search(card):
            texts = picture[2], *_REFERENCE.findall(card)
            pictures[tuple(map(html.unescape, texts))].append(picture[1])
    for photo in photos:
        key = Path(photo["path"]).name, *photo["references"][:_SHOWN_REFERENCES]
        paths[key].append(photo["path"])
    return {
        path: jpeg
        for key in paths
        if len(paths[key]) == len(pictures[key])
        for path, jpeg in zip(paths[key], pictures[key], strict=True)
    }
