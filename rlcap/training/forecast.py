"""How long a run of the pre-trained generator will take on a CPU, and how much memory it needs."""

import timeit
from functools import cache
from typing import NamedTuple

import torch

from rlcap.config.settings import Config
from rlcap.generators.confidence import VLM_CONFIDENCE_IMAGES
from rlcap.generators.vlm.sizes import ModelSizes
from rlcap.models.encoder_names import BaseModelId, is_vlm
from rlcap.models.vlm.files import weight_bytes
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.torch_internals import cpu_has_int8
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage

_PROCESS_MEMORY = 3e9  # bytes, for a run's three processes with torch in each
_BATCH_MEMORY = 1.2e9  # for a pre-trained generator's batch: a rollout actor has one, a learner two
_MEMORY_MARGIN = 1e9  # since the peak is higher on a larger dataset
_TEXT_ENCODER_MEMORY = 1e9  # for the image-text model's text side, in each rollout actor
_MATCH_FLOPS = 11e9  # of that side, for one caption
_INT8_SPEEDUP = 1.7
_SIGNALS_COST = 3  # of a photo's signals for confidence, in beam searches
_PROMPT_TOKENS = 15  # around the image tokens
# The share of a plain matrix product's rate that a whole run reaches.
_EFFICIENCY = {torch.float32: 0.65, torch.bfloat16: 0.35}


class Cost(NamedTuple):
    epochs: list[float]
    at_the_end: float
    """For scoring the saved models, and fitting their confidence."""

    def after(self, finished_epochs: int) -> float:
        return sum(self.epochs[finished_epochs:]) + self.at_the_end


def trial_memory(config: Config, encoder: str) -> float:
    """The bytes of a node's memory that one run or trial needs."""
    if config.generator.kind != "vlm" or not is_vlm(encoder):
        return _PROCESS_MEMORY
    batches = 2 * config.resources.learners + config.resources.rollout_actors
    weights = 2 * weight_bytes(BaseModelId.parse(encoder))  # 16 bits on disk, and up to 32 in use
    loads_it = bool(config.reward.match) or config.decoding.method == "rerank"
    match = loads_it * config.resources.rollout_actors * _TEXT_ENCODER_MEMORY
    return _PROCESS_MEMORY + weights + batches * _BATCH_MEMORY + _MEMORY_MARGIN + match


def cpu_seconds(context: RunContext, threads: int) -> Cost:
    """The run's arithmetic, divided by the rate of a matrix product that is timed here."""
    dtype = compute_dtype(torch.device("cpu"), context.config.precision)
    rate = _EFFICIENCY[dtype] * _flops_per_second(dtype, threads)
    flops = _flops(context, dtype)
    return Cost([each / rate for each in flops.epochs], flops.at_the_end / rate)


@cache
def _flops_per_second(dtype: torch.dtype, threads: int) -> float:
    """Of the fastest of many products, since other programs may use the cores for a moment."""
    torch.set_num_threads(threads)
    left, right = torch.ones(512, 1024, dtype=dtype), torch.ones(1024, 1024, dtype=dtype)
    seconds = min(timeit.repeat(lambda: left @ right, number=1, repeat=40))
    return 2 * left.numel() * len(right) / seconds


def _flops(context: RunContext, dtype: torch.dtype) -> Cost:
    from rlcap.models.vlm.loading import load_config  # slow to import

    config, data, schedule = context.config, context.data, context.schedule
    corpus, dataset = context.corpora.generator, data.dataset
    prefix = dataset.grids.shape[1] + _PROMPT_TOKENS
    sizes = ModelSizes(load_config(BaseModelId.parse(dataset.encoder)), prefix, torch.float32)

    def forward(captions: float) -> float:
        return sizes.forward_flops(captions * corpus.mean_length)

    is_int8 = config.precision == "auto" and dtype == torch.float32 and cpu_has_int8()
    match = _MATCH_FLOPS / _INT8_SPEEDUP if is_int8 else _MATCH_FLOPS
    policy = config.policy
    completions = policy.completions * corpus.mean_length / 2
    rollouts = policy.samples * (1 + completions * policy.estimator.startswith("monte_carlo"))
    # A backward pass costs one more forward pass.
    policy_image = forward(rollouts) + (2 + bool(policy.kl_weight)) * forward(policy.samples + 1)
    policy_image += context.uses_match * rollouts * match
    policy_step = data.batch_size * policy_image
    policy_step += data.uncaptioned_per_batch * (
        policy_image + forward(config.reward.pseudo_references)
    )
    g_steps = len(schedule.policy_steps(0))
    d_steps = schedule.steps_per_epoch(Stage.ADVERSARIAL) - g_steps
    epoch_images = schedule.steps_per_epoch(Stage.PRETRAIN_G) * data.batch_size
    validated, beam_search = len(data.validation_rows), forward(config.validation.beam)
    validation = validated * beam_search
    per_epoch = {
        Stage.START: validation,
        Stage.PRETRAIN_G: epoch_images * 2 * forward(corpus.captions_per_image) + validation,
        Stage.PRETRAIN_D: epoch_images * forward(1),
        Stage.ADVERSARIAL: g_steps * policy_step
        + d_steps * data.batch_size * forward(1)
        + validation,
    }
    epochs = [per_epoch[stage] for stage, _ in schedule.epochs]
    epochs[0] += validation  # of the untrained model
    # Two models are saved: the best one, and the best before the rounds.
    at_the_end = 2 * min(validated, VLM_CONFIDENCE_IMAGES) * _SIGNALS_COST * beam_search
    if context.decoding.method == "rerank":
        at_the_end += validation + 2 * validated * config.validation.beam * match
    return Cost(epochs, at_the_end)
