"""Scores G and D on the validation photos after an epoch."""

import ray

from rlcap.distributed.weights import PackedWeights
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.runtime.rng import make_key
from rlcap.training.batches import image_keys
from rlcap.training.context import RunContext
from rlcap.training.data import RunData

_LSTM_IMAGES, _VLM_IMAGES = 512, 64  # on which D is validated; G has to caption each of them


def validate_generator(
    workers: WorkerGroup, data: RunData, weights: PackedWeights
) -> tuple[list[str], dict[str, float]]:
    """The captions that `weights` give, and their scores."""
    workers.publish_generator(weights)
    parts = ray.get(workers.call_rollout_actors("caption", images=data.validation_rows))
    captions = [caption for part in parts for caption in part]
    return captions, {f"val/{name}": v for name, v in data.scorer.score(captions).items()}


def validate_discriminator(workers: WorkerGroup, context: RunContext) -> dict[str, float]:
    """D's accuracies against the G that was published last."""
    count = _VLM_IMAGES if context.networks.pretrained else _LSTM_IMAGES
    images = context.data.validation_rows[:count]
    keys = image_keys(make_key("held out"), images)
    negatives = workers.call_rollout_actors("negatives", images=images, keys=keys)
    accuracies = workers.call_discriminator("validate", *negatives)
    return {f"held_out/{name}": value for name, value in accuracies.items()}
