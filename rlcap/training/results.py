"""The end of a run: its two models as users get them, and `result.json`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlcap.generators.confidence import ConfidenceFit
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel, SavedNetwork
from rlcap.models.encoder_names import BaseModelId
from rlcap.report.gallery import choose_gallery
from rlcap.storage.folder import Folder
from rlcap.storage.runs import CAPTIONS, RESULT, SCORES
from rlcap.training.context import RunContext
from rlcap.training.selection import Record, choosing_metric, is_better

_MODEL_FIELDS = ("stage", "epoch", "val/", "reward/")  # of an epoch's record, kept in its model
_LOCAL_SETTINGS = {"data", "start_from", "cache", "resources", "search"}


class Assessment(NamedTuple):
    """One caption for each validation photo, and what they score."""

    captions: list[str]
    scores: dict[str, float]
    per_photo: dict[str, np.ndarray]
    confidence: ConfidenceFit | None = None


_Assess = Callable[[SavedModel, list[str]], Assessment]


class _Finalist(NamedTuple):
    model: SavedModel
    record: Record
    """Its epoch's record, with the scores of the decoding that ships."""
    assessment: Assessment


def write_results(
    folder: Folder,
    context: RunContext,
    best: Mapping[str, Mapping[str, Any]],
    first_record: Record,
    assess: _Assess,
) -> None:
    """Writes the models, and then the result, which marks the folder as finished.

    `best` holds the `pretrained` and the `model` that beam search chose.
    """
    config, data, metric = context.config, context.data, choosing_metric(context.config)
    before, after = _finalists(context, best, context.decoding, assess)
    score, beam_score = (r[f"val/{metric}"] for r in (after.record, best["model"]["record"]))
    if context.decoding.method == "rerank" and score <= beam_score:
        before, after = _finalists(context, best, replace(context.decoding, method="beam"), assess)
    before.model.save(folder / "pretrained")
    after.model.save(folder / "model")

    columns = data.dataset.column("path", data.validation_rows), data.validation_references
    photos = [{"path": path, "references": texts} for path, texts in zip(*columns, strict=True)]
    captions = before.assessment.captions, after.assessment.captions
    values = [each.assessment.per_photo[metric].tolist() for each in (before, after)]
    rounds = config.schedule.adversarial_epochs
    objective = (values[0], values[1]) if config.reward.function else None
    nearest = data.scorer.score(data.nearest_training_captions())
    floors = {"nearest": {f"val/{name}": value for name, value in nearest.items()}}
    if "untrained" in first_record:
        floors["untrained"] = first_record["untrained"]
    folder.write_json(CAPTIONS, captions[1])
    folder.write_json(SCORES, values[1])
    folder.write_json(
        RESULT,
        {
            "metric": metric,
            "base_metric": config.validation.metric,
            "decoding": after.model.decoding.method,
            "score": after.record[f"val/{metric}"],
            "model": after.record,
            "pretrained": before.record,
            "floors": floors,
            "validation_images": len(photos),
            "adversarial_epochs": rounds,
            "examples": photos[: len(data.example_rows)],
            **choose_gallery(data.scorer, photos, *captions, max(1, rounds), objective),
        },
    )


def _finalists(
    context: RunContext,
    best: Mapping[str, Mapping[str, Any]],
    decoding: DecodingOptions,
    assess: _Assess,
) -> tuple[_Finalist, _Finalist]:
    """The pre-trained G and the model. If rounds gain nothing by `decoding`, they are the same."""
    before = _finalist(context, best["pretrained"], decoding, assess)
    if best["model"]["record"]["stage"] == before.record["stage"]:
        return before, before
    after = _finalist(context, best["model"], decoding, assess)
    return before, after if is_better(after.record, before.record, context.config) else before


def _finalist(
    context: RunContext, best: Mapping[str, Any], decoding: DecodingOptions, assess: _Assess
) -> _Finalist:
    networks, discriminator = context.networks, None
    if "discriminator" in best:
        weights = best["discriminator"].numpy().tobytes()
        discriminator = SavedNetwork(weights, networks.discriminator_architecture)
    generator = SavedNetwork(best["weights"].numpy().tobytes(), networks.generator_architecture)
    dataset = context.dataset
    model = SavedModel(generator, discriminator, networks.vocabulary, dataset.encoder, decoding, {})
    matcher = str(dataset.image_text_model)
    is_private = BaseModelId.parse(matcher).is_folder and decoding.method != "rerank"
    if dataset.embeddings is not None and not is_private:
        model = replace(model, image_text_model=matcher)
    assessment = assess(model, best["captions"])
    examples = assessment.captions[: len(context.data.example_rows)]
    record = best["record"] | assessment.scores | {"captions": examples}
    record.pop("untrained", None)
    provenance = {
        # A model may be shared, so it names none of the user's folders.
        "config": context.config.model_dump(mode="json", exclude=_LOCAL_SETTINGS),
        "validation": {key: v for key, v in record.items() if key.startswith(_MODEL_FIELDS)},
        "beam_validation": {k: v for k, v in best["record"].items() if k.startswith("val/")},
    }
    trained_on = networks.inherited_record.with_training_on(dataset)
    model = replace(
        model, provenance=provenance, record=trained_on, confidence=assessment.confidence
    )
    return _Finalist(model, record, assessment)
