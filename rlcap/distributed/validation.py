"""Scores G and D on the validation photos."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import ray

from rlcap.distributed.weights import PackedWeights
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.generators.confidence import (
    LSTM_CONFIDENCE_IMAGES,
    VLM_CONFIDENCE_IMAGES,
    fit_confidence,
)
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scorer import METRICS, metrics_of
from rlcap.report.gallery import OBJECTIVE
from rlcap.runtime.rng import make_key
from rlcap.training.batches import image_keys
from rlcap.training.context import RunContext
from rlcap.training.results import Assessment

_LSTM_IMAGES, _VLM_IMAGES = 512, 64  # on which D is validated; G has to caption each of them


class Validator:
    def __init__(self, context: RunContext, workers: WorkerGroup) -> None:
        self._context, self._workers, self._rows = context, workers, context.data.validation_rows

    def caption(self, weights: PackedWeights) -> list[str]:
        """By beam search."""
        self._workers.publish_generator(weights)
        parts = ray.get(self._workers.call_rollout_actors("caption", images=self._rows))
        return list(chain.from_iterable(parts))

    def score(self, captions: Sequence[str], with_function: bool = False) -> Assessment:
        """`with_function` adds the user's reward function to the metric, if the run has one."""
        config, measurement = self._context.config, self._context.data.scorer.measure(captions)
        scores, metric = measurement.summary(), config.validation.metric
        per_photo = dict(zip(METRICS, metrics_of(measurement.statistics).T, strict=True))
        if with_function and config.reward.function:
            arrays = {"images": self._rows, "captions": np.array(captions, object)}
            values = np.concatenate(
                ray.get(self._workers.call_rollout_actors("function", **arrays))
            )
            scores["function"], weight = float(values.mean()), config.reward.function_weight
            scores[OBJECTIVE] = scores[metric] + weight * scores["function"]
            per_photo[OBJECTIVE] = per_photo[metric] + weight * values
        return Assessment(list(captions), {f"val/{k}": v for k, v in scores.items()}, per_photo)

    def assess(
        self, model: SavedModel, weights: PackedWeights, beam_captions: list[str]
    ) -> Assessment:
        """Scores a model as users will get it, and fits its confidence.

        `beam_captions` are its captions by beam search, if they are known.
        """
        workers, dataset, shipped = self._workers, self._context.dataset, ray.put(model)
        count = (
            VLM_CONFIDENCE_IMAGES if self._context.networks.pretrained else LSTM_CONFIDENCE_IMAGES
        )
        rows, others = np.split(self._rows, [count])
        workers.publish_generator(weights)
        calls = workers.call_rollout_actors("signals_as_shipped", shipped, images=rows)
        captions, signals = zip(*ray.get(calls), strict=True)
        texts = list(chain.from_iterable(captions))
        if model.decoding.method == "beam" and beam_captions:
            texts = beam_captions
        elif len(others):
            calls = workers.call_rollout_actors("caption_as_shipped", shipped, images=others)
            texts += chain.from_iterable(ray.get(calls))
        assessment = self.score(texts, with_function=True)
        confidence = fit_confidence(
            np.concatenate(signals),
            assessment.per_photo["CIDEr"][: len(rows)],
            dataset.vectors[rows],
            dataset.vectors[: dataset.training_size],
        )
        return assessment._replace(confidence=confidence)

    def discriminator_accuracies(self) -> dict[str, float]:
        """Against the G that was published last."""
        images = self._rows[: _VLM_IMAGES if self._context.networks.pretrained else _LSTM_IMAGES]
        keys = image_keys(make_key("held out"), images)
        negatives = self._workers.call_rollout_actors("negatives", images=images, keys=keys)
        accuracies = self._workers.call_discriminator("validate", *negatives)
        return {f"held_out/{name}": value for name, value in accuracies.items()}
