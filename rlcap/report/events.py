"""Writes TensorBoard events: curves, the searched settings, and photos with captions."""

import html
import io
import json
import tempfile
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import hparams, scalar, text

from rlcap.data.photos import load_photo
from rlcap.report.wording import short_name
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.runs import EVENTS

_BEST = "val/best"
_PHOTOS, _SIDE, _CAPTION_HEIGHT = 6, 160, 80
_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")  # Pillow's own is only ASCII


def write_events(
    run: Folder,
    records: Sequence[Mapping[str, Any]],
    first_epoch: int,
    photos: Sequence[str],
    searched: Mapping[str, Any],
) -> None:
    """Adds some epochs' records. Their `captions` are for the paths in `photos`."""
    with tempfile.TemporaryDirectory() as scratch:
        # Unlike tensorboardX's other writers, this has no threads that an interrupt could strand.
        with closing(EventsWriter(f"{scratch}/events", f".{first_epoch:05}")) as writer:
            for epoch, summary in _summaries(records, first_epoch, photos, searched):
                writer.write_event(Event(summary=summary, step=epoch, wall_time=time.time()))
        [file] = Path(scratch).iterdir()
        (run / EVENTS).write(file.name, file.read_bytes())


def _summaries(
    records: Sequence[Mapping[str, Any]],
    first_epoch: int,
    photos: Sequence[str],
    searched: Mapping[str, Any],
) -> Iterator[tuple[int | None, Summary]]:
    if searched and first_epoch == 1:
        plain = int | float | str
        values = {
            short_name(key): value if isinstance(value, plain) else json.dumps(value)
            for key, value in searched.items()
        }
        for summary in hparams(values, [_BEST, "val/vocabulary", "val/distinct"])[:2]:
            yield None, summary
    for epoch, record in enumerate(records, first_epoch):
        for name, value in {**record, _BEST: record["best"]}.items():
            if "/" in name:
                yield epoch, scalar(name, value)
        if record["stage"] == "adversarial":
            yield epoch, scalar("val/collapsed", float(record.get("collapsed", False)))
        if captions := record.get("captions", [])[:_PHOTOS]:
            yield epoch, _contact_sheet(photos, captions)
            # The picture's font lacks some scripts. TensorBoard reads text as Markdown.
            lines = html.escape("\n".join(captions))
            yield epoch, text("samples/captions", f"<pre>{lines}</pre>")


def _contact_sheet(photos: Sequence[str], captions: Sequence[str]) -> Summary:
    cell = _SIDE + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (3 * _SIDE, 2 * cell), "white")
    font = ImageFont.truetype(_FONT, 11)
    for index, (path, caption) in enumerate(zip(photos, captions, strict=False)):
        left, top = index % 3 * _SIDE, index // 3 * cell
        sheet.paste(_picture(path), (left, top))
        lines = textwrap.fill(caption, 24, max_lines=6, placeholder="…")
        ImageDraw.Draw(sheet).text((left + 3, top + _SIDE), lines, "black", font, spacing=2)
    content = io.BytesIO()
    sheet.save(content, "JPEG", quality=85)
    image = Summary.Image(
        height=sheet.height, width=sheet.width, encoded_image_string=content.getvalue()
    )
    return Summary(value=[Summary.Value(tag="samples/photos", image=image)])


@lru_cache(_PHOTOS)
def _picture(path: str) -> Image.Image:
    try:
        return Image.fromarray(load_photo(path, _SIDE))
    except UserError:  # training needs only the features, so the photos may be elsewhere
        return Image.new("RGB", (_SIDE, _SIDE), "lightgray")
