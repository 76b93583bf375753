"""`caption --out`: captions a library into a file, and on later calls only what has changed."""

import hashlib
import json
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rlcap.api.captioner import Captioner, LoadedPhoto
from rlcap.data.caption_store import CaptionStore, ListedPhoto, Outcome, open_store, photo_digest
from rlcap.data.embedded import read_photo_bytes
from rlcap.data.photo_listing import list_photos
from rlcap.data.photos import PhotoError, load_batches
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel
from rlcap.report.caption_rows import FORMATS, Row
from rlcap.runtime.console import console, describe_duration, printable, progress_bar, say
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import PathLike

# Rounding and sampling depend on the other photos of a batch. So a batch is the pending photos
# among this many positions of the list, and it is saved whole: a resumed call has the same batches.
_BATCH_SIZE = 32
_LOG_SECONDS = 30

_worker_captioner: dict[str, Captioner] = {}  # the last one that a cluster's worker has loaded


class _Finished(NamedTuple):
    photo: ListedPhoto
    digest: str
    outcome: Outcome | PhotoError
    """A photo that could not be read is not saved, so the next call tries it again."""


def caption_library(
    model: PathLike,
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    device: str | None = None,
    address: str | None = None,
    **decoding: Any,
) -> dict[str, int]:
    """Writes the captions of the photos in `paths` to `out`, a .csv, .json or .jsonl file.

    Returns how many `photos` there are, how many of them were `unchanged` since an earlier call,
    and how many were `skipped`. With the `address` of a Ray cluster, its nodes do the work.
    """
    file = Path(out).expanduser()
    if "://" in str(out) or file.suffix.lower() not in FORMATS:
        raise UserError(f"Cannot write {out}. Name a local file that ends in {', '.join(FORMATS)}.")
    if device and address:
        raise UserError("A cluster chooses its own devices. Leave out --device or --address.")
    saved = SavedModel.open(model)
    settings = _fingerprint(saved, saved.decoding.updated(**decoding))
    photos = list_photos(paths)
    first = next(photos)  # with no photos, this fails before anything is written
    with open_store(file, settings) as store:
        with progress_bar() as bar:
            listed = bar.track(chain([first], photos), description="Listing photos")
            total, new = store.list_photos(listed)
        say(f"Photos to caption: {new:,} of {total:,}")
        skipped = 0
        if new and address:
            batches = _on_cluster(saved, settings, decoding, store.pending(), address)
            skipped = _save_all(batches, store, new)
        elif new:
            captioner = Captioner(saved, default_device(device))
            skipped = _save_all(_locally(captioner, decoding, store.pending()), store, new)

        def rows() -> Iterator[Row]:
            nonlocal skipped
            for path, outcome in store.outcomes():
                if isinstance(outcome, str):
                    skipped += 1
                    say(printable(f"Skipped {PhotoError(path, outcome)}"))
                else:
                    yield from (Row(path, *each) for each in outcome)

        store.write_file(FORMATS[file.suffix.lower()](rows()))
    return {"photos": total, "unchanged": total - new, "skipped": skipped}


def _fingerprint(saved: SavedModel, options: DecodingOptions) -> str:
    """A hash of all that decides captions and confidences, wherever the model's folder is."""

    def plain(value: Any) -> Any:
        content = value.tobytes() if isinstance(value, np.ndarray | np.generic) else value
        return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else vars(value)

    words = saved.vocabulary.words, saved.vocabulary.unit
    decoding = dict(vars(options))
    if (options.candidates, options.samples) == (10, 48):  # as before they could be set
        del decoding["candidates"], decoding["samples"]
    parts = vars(saved) | {"decoding": decoding, "vocabulary": words}
    del parts["provenance"], parts["record"]
    if options.method != "rerank":
        del parts["image_text_model"]
    return hashlib.sha256(json.dumps(parts, default=plain, sort_keys=True).encode()).hexdigest()


def _save_all(batches: Generator[list[_Finished]], store: CaptionStore, new: int) -> int:
    """Shows progress, and returns how many photos could not be read."""
    started, logged, done, broken = time.monotonic(), -np.inf, 0, 0
    with progress_bar() as bar, closing(batches):
        bar.speed_estimate_period = 3600  # a batch can take minutes
        task = bar.add_task("Captioning photos", total=new)
        bar.advance(task, 0)  # so that the first batch already gives the time left
        for batch in batches:
            store.add((p, d, each) for p, d, each in batch if not isinstance(each, PhotoError))
            for photo, _, outcome in batch:
                if isinstance(outcome, PhotoError):
                    broken += 1
                    say(printable(f"Skipped {PhotoError(photo.path, outcome.reason)}"))
            bar.advance(task, len(batch))
            done, now = done + len(batch), time.monotonic()
            if not console.is_terminal and done < new and now - logged >= _LOG_SECONDS:
                logged, left = now, describe_duration((now - started) / done * (new - done))
                say(f"Captioned {done:,} of {new:,} photos, about {left} left")
    return broken


def _locally(
    captioner: Captioner, decoding: dict[str, Any], photos: Iterable[ListedPhoto]
) -> Generator[list[_Finished]]:
    digests: dict[ListedPhoto, str] = {}
    load_photo = captioner.photo_loader(**decoding)

    def load(photo: ListedPhoto) -> LoadedPhoto:
        digests[photo] = photo_digest(photo.path)
        return load_photo(photo.path)

    loaded = chain.from_iterable(load_batches(photos, load, _BATCH_SIZE // 2))
    for _, group in groupby(loaded, lambda pair: pair[0].position // _BATCH_SIZE):
        batch, arrays = zip(*group, strict=True)
        outcomes = zip(batch, _outcomes(captioner, arrays, decoding), strict=True)
        yield [_Finished(photo, digests.pop(photo), outcome) for photo, outcome in outcomes]


def _outcomes(
    captioner: Captioner, loaded: Sequence[LoadedPhoto | PhotoError], decoding: dict[str, Any]
) -> Iterator[Outcome | PhotoError]:
    arrays = [each for each in loaded if not isinstance(each, PhotoError)]
    described: Iterator[list[Any]] = iter(captioner.describe_loaded(arrays, **decoding))
    for each in loaded:
        if isinstance(each, PhotoError):
            yield each
        elif error := (rows := next(described))[0].error:
            yield error.reason
        else:
            yield [(row.caption, row.confidence) for row in rows]


def _on_cluster(
    saved: SavedModel,
    settings: str,
    decoding: dict[str, Any],
    photos: Iterable[ListedPhoto],
    address: str,
) -> Generator[list[_Finished]]:
    """The nodes are sent the model and the photos' bytes, so they need neither on their disks."""
    from rlcap.distributed.photo_tasks import map_on_cluster

    def read(photo: ListedPhoto) -> bytes | PhotoError:
        try:
            return read_photo_bytes(photo.path)
        except OSError as error:
            return PhotoError(photo.path, (error.strerror or str(error)).lower())

    groups = groupby(photos, lambda photo: photo.position // _BATCH_SIZE)
    batches = ({photo: read(photo) for photo in group} for _, group in groups)
    return map_on_cluster(
        partial(_in_worker, saved, settings, decoding), lambda _: batches, address
    )


def _in_worker(
    saved: SavedModel,
    settings: str,
    decoding: dict[str, Any],
    files: dict[ListedPhoto, bytes | PhotoError],
    device: torch.device,
) -> list[_Finished]:
    if settings not in _worker_captioner:
        _worker_captioner.clear()
        _worker_captioner[settings] = Captioner(saved, device)
    captioner, digests = _worker_captioner[settings], dict.fromkeys(files, "")
    load_photo = captioner.photo_loader(**decoding)

    def load(photo: ListedPhoto) -> LoadedPhoto:
        if isinstance(content := files[photo], PhotoError):
            raise content
        digests[photo] = hashlib.sha256(content).hexdigest()
        return load_photo(content)

    [batch] = load_batches(files, load, len(files))
    outcomes = zip(files, _outcomes(captioner, [x for _, x in batch], decoding), strict=True)
    return [_Finished(photo, digests[photo], outcome) for photo, outcome in outcomes]
