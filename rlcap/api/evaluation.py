"""Scoring a trained model on a split of a prepared dataset."""

import json
import re
from pathlib import Path
from typing import Any

from rlcap.data.store import Dataset
from rlcap.generators.decoding import Decoder
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scoring import score
from rlcap.models.features import StoredFeatures
from rlcap.runtime.devices import default_device
from rlcap.storage.folder import PathLike


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    split: str = "test",
    beam: int | None = None,
    results: PathLike | None = None,
    **decoding: Any,
) -> dict[str, Any]:
    """Returns the scores, and writes the captions to `results` in COCO's result format.

    `decoding` overrides the model's decoding options, as in docs/decoding.md.
    """
    saved, dataset, device = SavedModel.open(model), Dataset(data), default_device()
    saved.check_encoder(dataset.encoder, dataset.folder)
    rows, options = dataset.rows(split), saved.decoding.updated(beam=beam, count=1, **decoding)
    networks = saved.frozen_generator(device), saved.frozen_discriminator(device)
    decoder = Decoder(*networks, saved.vocabulary, options)
    features = StoredFeatures(dataset.vectors, dataset.grids, device)
    ids = dataset.column("id", rows)
    captions = dict(zip(ids, decoder.caption_stored(features, rows), strict=True))
    if results is not None:
        _write_results(Path(results), captions)
    references = [
        {"image_id": image, "caption": caption}
        for image, group in zip(ids, dataset.column("references", rows), strict=True)
        for caption in group
    ]
    scores = score(
        captions, references, unit=dataset.unit, training_captions=dataset.training_captions()
    )
    return {**scores, "split": split, "method": options.method, "beam": options.beam}


def _write_results(path: Path, captions: dict[str, str]) -> None:
    # COCO's own tools match ids as integers.
    numbered = all(re.fullmatch("0|[1-9][0-9]{0,17}", image) for image in captions)
    entries = [
        {"image_id": int(image) if numbered else image, "caption": caption}
        for image, caption in captions.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entries, indent=1))
