"""AdamW's settings in each stage."""

from typing import Literal, NamedTuple

from rlcap.training.context import RunContext

_DEFAULT_WEIGHT_DECAY = {"pretraining": 0.3, "policy": 0.1, "discriminator": 0.1}
_FULL_DECAY_BATCHES = 200


class OptimizerSettings(NamedTuple):
    learning_rate: float
    weight_decay: float


def optimizer_settings(
    context: RunContext, section: Literal["pretraining", "policy", "discriminator"]
) -> OptimizerSettings:
    """The settings in a section of the config.

    Weight decay is applied at every step. The default shrinks for a large dataset, which keeps the
    decay per pass over the data constant.
    """
    settings = getattr(context.config, section)
    scale = min(1, _FULL_DECAY_BATCHES / context.data.batches_per_pass)
    default, given = _DEFAULT_WEIGHT_DECAY[section] * scale, settings.weight_decay
    return OptimizerSettings(settings.learning_rate, default if given is None else given)
