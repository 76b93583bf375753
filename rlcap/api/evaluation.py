"""Scores a model, or compares two, on a split of a dataset, without their training photos."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rlcap.api.encoding import encode_new
from rlcap.data.digests import DIGESTS, digest_files
from rlcap.data.feature_cache import FeatureCache
from rlcap.data.records import CaptionedPhoto
from rlcap.data.skipped import listing
from rlcap.data.store import TABLE, Dataset, image_embeddings
from rlcap.data.tokenizer import Unit
from rlcap.generators.decoding import Decoder
from rlcap.generators.reranking import load_text_encoder
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scoring import score
from rlcap.models.encoder_names import same_encoder, short_name
from rlcap.models.features import StoredFeatures
from rlcap.runtime.console import say
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.files import write_output
from rlcap.storage.folder import Folder, PathLike

_Encoded = tuple[np.ndarray, np.ndarray, np.ndarray]  # vectors, grids, and the rows to caption
_Reranking = tuple[str, np.ndarray]  # an image-text model, and its embeddings of the photos


def evaluate(
    model: PathLike | SavedModel,
    data: PathLike,
    *,
    split: str = "test",
    beam: int | None = None,
    results: PathLike | None = None,
    baseline: PathLike | None = None,
    confidence: bool = False,
    **decoding: Any,
) -> dict[str, Any]:
    """Returns the scores, and writes the captions to `results` in COCO's result format.

    `data` is a prepared dataset or a source. A `baseline` model adds `comparison`, a paired test.
    Photos that either model was trained on are left out, except from the train split.
    `confidence` adds `by_confidence`. `decoding` overrides both models' decoding options.
    """
    models = [model if isinstance(model, SavedModel) else SavedModel.open(model)]
    models += [] if baseline is None else [SavedModel.open(baseline)]
    models = [
        replace(m, decoding=m.decoding.updated(beam=beam, count=1, **decoding)) for m in models
    ]
    with _prepared(data, models, split) as dataset:
        if baseline is None:
            models[0].check_encoder(dataset.encoder, dataset.folder)
        rows, seen = _unseen_rows(models, dataset, split, data)
        texts, confidences = _caption(models, dataset, rows, confidence)
        ids, groups = dataset.column("id", rows), dataset.column("references", rows)
    captions = [dict(zip(ids, own, strict=True)) for own in texts]
    if results is not None:
        _write_results(Path(results), captions[0])
    references = [
        {"image_id": image, "caption": caption}
        for image, group in zip(ids, groups, strict=True)
        for caption in group
    ]
    other = None if baseline is None else captions[1]
    scores = score(captions[0], references, unit=dataset.unit, baseline=other, per_image=confidence)
    if confidences is not None:
        ciders = {row["image_id"]: row["CIDEr"] for row in scores.pop("per_image")}
        scores["by_confidence"] = _thirds(confidences, np.array([ciders[image] for image in ids]))
    record, options = models[0].record, models[0].decoding
    if record.complete and len(record.captions):
        scores["novel"] = record.novel_share(texts[0])
    return scores | {"split": split, "method": options.method, "beam": options.beam} | seen


@contextmanager
def _prepared(data: PathLike, models: Sequence[SavedModel], split: str) -> Iterator[Dataset]:
    """The dataset itself, or a temporary one of a source, with the first model's encoder."""
    folder = Folder.at(data)
    if not (folder.is_local and Path(folder.path).exists()) or _is_prepared(folder):
        yield Dataset(data)
        return
    from rlcap.api.preparation import prepare

    unit: Unit = "word" if all(m.vocabulary.unit == "word" for m in models) else "character"
    with TemporaryDirectory(prefix="rlcap-") as scratch:
        prepare(data, scratch, encoder=models[0].encoder, unit=unit, only_split=split)
        yield Dataset(scratch)


def _is_prepared(folder: Folder) -> bool:
    """An unfinished dataset has only its digests."""
    return Path(folder.path).is_dir() and bool(folder.names() & {TABLE, DIGESTS})


def _unseen_rows(
    models: Sequence[SavedModel], dataset: Dataset, split: str, name: PathLike
) -> tuple[np.ndarray, dict[str, Any]]:
    """The split's rows without the photos that a model was trained on, and what was left out."""
    rows, who = dataset.rows(split), "the model" if len(models) == 1 else "one of the models"
    seen = np.any([model.record.has_photos(dataset, rows) for model in models], axis=0)
    caveats = [model.record.caveat(dataset) for model in models]
    count, keeps_all = int(seen.sum()), split == "train"
    for about, caveat in zip(("", "About the baseline: "), caveats, strict=False):
        if caveat:
            say(about + caveat)
    if count and keeps_all:
        say(f"{who.capitalize()} was trained on {count:,} of these photos, so it scores too high.")
    elif count == len(rows):
        raise UserError(
            f"{who.capitalize()} was trained on every photo in split {split} of {name}, or on a "
            "copy of it. Score it on other photos."
        )
    elif count:
        say(f"Leaving out {count:,} of {len(rows):,} photos, since {who} was trained on them.")
        rows = rows[~seen]
    return rows, {"left_out": 0 if keeps_all else count, "leaks_checked": not any(caveats)}


def _caption(
    models: Sequence[SavedModel], dataset: Dataset, rows: np.ndarray, confidence: bool
) -> tuple[list[list[str]], np.ndarray | None]:
    """Each model's captions and, if asked for, the first one's confidences."""
    encoded = {dataset.encoder: (dataset.vectors, dataset.grids, rows)}
    with ExitStack() as stack:

        def features_for(encoder: str) -> _Encoded:
            name = next((name for name in encoded if same_encoder(name, encoder)), encoder)
            if name not in encoded:
                encoded[name] = stack.enter_context(_encoded_again(dataset, rows, name))
            return encoded[name]

        def reranking_for(model: SavedModel) -> _Reranking | None:
            if model.decoding.method != "rerank":
                return None
            stored = str(dataset.image_text_model)
            if dataset.embeddings is not None and same_encoder(stored, model.reranker):
                return stored, dataset.embeddings[rows]
            vectors, _, places = features_for(model.reranker)
            return model.reranker, image_embeddings(vectors)[places]

        inputs = [(model, features_for(model.encoder), reranking_for(model)) for model in models]
        own, confidences = _decode(*inputs[0], confidence)
        return [own, *(_decode(*each, False)[0] for each in inputs[1:])], confidences


def _decode(
    saved: SavedModel, encoded: _Encoded, reranking: _Reranking | None, confidence: bool
) -> tuple[list[str], np.ndarray | None]:
    (vectors, grids, rows), device = encoded, default_device()
    networks = saved.frozen_generator(device), saved.frozen_discriminator(device)
    reranker, embeddings = reranking or (None, None)
    text_encoder = load_text_encoder(reranker, device) if reranker else None
    decoder = Decoder(*networks, saved.vocabulary, saved.decoding, text_encoder)
    features = StoredFeatures(vectors, grids, device)
    if confidence:
        return decoder.describe_stored(features, rows, saved.confidence, embeddings)
    return decoder.caption_stored(features, rows, embeddings), None


@contextmanager
def _encoded_again(dataset: Dataset, rows: np.ndarray, encoder: str) -> Iterator[_Encoded]:
    """Another encoder's features, from the very files that the dataset was prepared from."""
    paths, digests = list(map(Path, dataset.column("path", rows))), dataset.column("digest", rows)
    photos = [CaptionedPhoto(p, [], None, digest=d) for p, d in zip(paths, digests, strict=True)]
    with TemporaryDirectory(prefix="rlcap-") as scratch:
        found = digest_files(paths, folder := Folder.at(scratch))
        if lost := [
            f"{photo.path}: {now.strerror if isinstance(now, OSError) else 'it has changed'}"
            for photo in photos
            if (now := found[photo.path]) != photo.digest
        ]:
            raise UserError(
                f"{dataset.folder} has no features from {short_name(encoder)}, so its photos are "
                f"needed. But {len(lost):,} of {len(rows):,} are gone or have changed:"
                f"{listing(lost)}\nRestore them, run `rlcap prepare` again, or give the photos "
                "and their captions as --data."
            )
        encode_new(photos, encoder, cache := FeatureCache(folder, encoder, None), None)
        with cache.stacked(digests) as (vectors, grids):
            yield vectors, grids, np.arange(len(rows))


def _thirds(confidences: np.ndarray, ciders: np.ndarray) -> list[dict[str, Any]]:
    """From the least confident third up. Each photo's CIDEr has the whole split's idf."""
    return [
        {
            "confidence": confidences[third[[0, -1]]].tolist(),
            "images": len(third),
            "CIDEr": float(ciders[third].mean()),
        }
        for third in np.array_split(np.argsort(confidences, kind="stable"), 3)
        if len(third)
    ]


def _write_results(path: Path, captions: dict[str, str]) -> None:
    # COCO's own tools match ids as integers.
    numbered = all(re.fullmatch("0|[1-9][0-9]{0,17}", image) for image in captions)
    entries = [
        {"image_id": int(image) if numbered else image, "caption": caption}
        for image, caption in captions.items()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_output(path, json.dumps(entries, indent=1))
