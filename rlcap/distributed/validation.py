"""Scores G and D on the validation photos after an epoch."""

import ray

from rlcap.distributed.weights import PackedWeights
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.runtime.rng import make_key
from rlcap.training.batches import image_keys
from rlcap.training.data import RunData

_DISCRIMINATOR_IMAGES = 512


def validate_generator(
    workers: WorkerGroup, data: RunData, weights: PackedWeights
) -> tuple[list[str], dict[str, float]]:
    """The captions that `weights` give, and their scores."""
    workers.publish_generator(weights)
    parts = ray.get(workers.call_rollout_actors("caption", images=data.validation_rows))
    captions = [caption for part in parts for caption in part]
    return captions, {f"val/{name}": v for name, v in data.scorer.score(captions).items()}


def validate_discriminator(workers: WorkerGroup, data: RunData) -> dict[str, float]:
    """D's accuracies against the G that was published last."""
    images = data.validation_rows[:_DISCRIMINATOR_IMAGES]
    keys = image_keys(make_key("held out"), images)
    negatives = workers.call_rollout_actors("negatives", images=images, keys=keys)
    accuracies = workers.call_discriminator("validate", *negatives)
    return {f"held_out/{name}": value for name, value in accuracies.items()}
