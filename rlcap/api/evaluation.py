"""Scores a model on a split of a dataset, without the photos that it was trained on."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rlcap.data.store import TABLE, Dataset
from rlcap.data.training_record import TrainingRecord
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scoring import score
from rlcap.models.features import StoredFeatures
from rlcap.runtime.console import say
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.files import write_output
from rlcap.storage.folder import Folder, PathLike


def evaluate(
    model: PathLike | SavedModel,
    data: PathLike,
    *,
    split: str = "test",
    beam: int | None = None,
    results: PathLike | None = None,
    **decoding: Any,
) -> dict[str, Any]:
    """Returns the scores, and writes the captions to `results` in COCO's result format.

    `data` is a prepared dataset or a source. Photos that the model was trained on are left
    out, except from the train split. `decoding` overrides the model's decoding options.
    """
    saved = model if isinstance(model, SavedModel) else SavedModel.open(model)
    options = saved.decoding.updated(beam=beam, count=1, **decoding)
    folder = Folder.at(data)
    if not (folder.is_local and Path(folder.path).exists()) or _is_prepared(folder):
        return _evaluate(saved, Dataset(data), split, options, results)
    from rlcap.api.preparation import prepare

    with TemporaryDirectory(prefix="rlcap-") as scratch:
        prepare(data, scratch, encoder=saved.encoder, unit=saved.vocabulary.unit, only_split=split)
        return _evaluate(saved, Dataset(scratch), split, options, results)


def _is_prepared(folder: Folder) -> bool:
    """An unfinished dataset has only its digests."""
    return Path(folder.path).is_dir() and bool(folder.names() & {TABLE, "digests.json"})


def _evaluate(
    saved: SavedModel,
    dataset: Dataset,
    split: str,
    options: DecodingOptions,
    results: PathLike | None,
) -> dict[str, Any]:
    saved.check_encoder(dataset.encoder, dataset.folder)
    device = default_device()
    rows, seen = _unseen_rows(saved.record, dataset, split)
    networks = saved.frozen_generator(device), saved.frozen_discriminator(device)
    decoder = Decoder(*networks, saved.vocabulary, options)
    texts = decoder.caption_stored(StoredFeatures(dataset.vectors, dataset.grids, device), rows)
    ids = dataset.column("id", rows)
    captions = dict(zip(ids, texts, strict=True))
    if results is not None:
        _write_results(Path(results), captions)
    references = [
        {"image_id": image, "caption": caption}
        for image, group in zip(ids, dataset.column("references", rows), strict=True)
        for caption in group
    ]
    scores = score(captions, references, unit=dataset.unit)
    if saved.record.complete and len(saved.record.captions):
        scores["novel"] = saved.record.novel_share(texts)
    return scores | {"split": split, "method": options.method, "beam": options.beam} | seen


def _unseen_rows(
    record: TrainingRecord, dataset: Dataset, split: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """The split's rows without the photos that the model was trained on, and what was left out."""
    rows = dataset.rows(split)
    seen, caveat = record.has_photos(dataset, rows), record.caveat(dataset)
    count, keeps_all = int(seen.sum()), split == "train"
    if caveat:
        say(caveat)
    if count and keeps_all:
        say(f"The model was trained on {count:,} of these photos, so its scores are too high.")
    elif count == len(rows):
        raise UserError(
            f"The model was trained on every photo in split {split} of {dataset.folder}, or on a "
            "copy of it. Score it on other photos."
        )
    elif count:
        say(f"Leaving out {count:,} of {len(rows):,} photos, since the model was trained on them.")
        rows = rows[~seen]
    return rows, {"left_out": 0 if keeps_all else count, "leaks_checked": not caveat}


def _write_results(path: Path, captions: dict[str, str]) -> None:
    # COCO's own tools match ids as integers.
    numbered = all(re.fullmatch("0|[1-9][0-9]{0,17}", image) for image in captions)
    entries = [
        {"image_id": int(image) if numbered else image, "caption": caption}
        for image, caption in captions.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_output(path, json.dumps(entries, indent=1))
