"""How long a run of the pre-trained generator will take on a CPU, and how much memory it needs."""

import timeit

import torch

from rlcap.config.settings import Config
from rlcap.generators.vlm.sizes import ModelSizes
from rlcap.models.encoder_names import BaseModelId, is_vlm
from rlcap.models.vlm.files import weight_bytes
from rlcap.runtime.devices import compute_dtype
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage

_PROCESS_MEMORY = 3e9  # bytes, for a run's three processes with torch in each
_BATCH_MEMORY = 1.5e9  # for a pre-trained generator's batch, in each learner and rollout actor
_PROMPT_TOKENS = 15  # around the image tokens
# The share of a plain matrix product's rate that a whole run reaches.
_EFFICIENCY = {torch.float32: 0.65, torch.bfloat16: 0.35}


def trial_memory(config: Config, encoder: str) -> float:
    """The bytes of a node's memory that one run or trial needs."""
    if config.generator.kind != "vlm" or not is_vlm(encoder):
        return _PROCESS_MEMORY
    processes = config.resources.learners + config.resources.rollout_actors
    weights = 2 * weight_bytes(BaseModelId.parse(encoder))  # 16 bits on disk, and up to 32 in use
    return _PROCESS_MEMORY + weights + processes * _BATCH_MEMORY


def cpu_seconds(context: RunContext, threads: int) -> float:
    """The run's arithmetic, divided by the rate of a matrix product that is timed here."""
    dtype = compute_dtype(torch.device("cpu"), context.config.precision)
    torch.set_num_threads(threads)
    left, right = torch.ones(512, 1024, dtype=dtype), torch.ones(1024, 1024, dtype=dtype)
    seconds = min(timeit.repeat(lambda: left @ right, number=1, repeat=8))
    return _flops(context) / (_EFFICIENCY[dtype] * 2 * left.numel() * len(right) / seconds)


def _flops(context: RunContext) -> float:
    from rlcap.models.vlm.loading import load_config  # slow to import

    config, data, schedule = context.config, context.data, context.schedule
    corpus, dataset = context.corpora.generator, data.dataset
    prefix = dataset.grids.shape[1] + _PROMPT_TOKENS
    sizes = ModelSizes(load_config(BaseModelId.parse(dataset.encoder)), prefix, torch.float32)

    def forward(captions: float) -> float:
        return sizes.forward_flops(captions * corpus.mean_length)

    samples = config.policy.samples
    completions = config.policy.completions * corpus.mean_length / 2
    rollouts = samples * (1 + completions * config.policy.estimator.startswith("monte_carlo"))
    g_steps = len(schedule.policy_steps(0))
    d_steps = schedule.steps_per_epoch(Stage.ADVERSARIAL) - g_steps
    pretraining_steps = schedule.steps_per_epoch(Stage.PRETRAIN_G)
    per_image = {  # in an epoch of each stage; a backward pass costs one more forward pass
        Stage.START: 0,
        Stage.PRETRAIN_G: pretraining_steps * 2 * forward(corpus.captions_per_image),
        Stage.PRETRAIN_D: pretraining_steps * forward(1),
        Stage.ADVERSARIAL: g_steps * (forward(rollouts) + 2 * forward(samples + 1))
        + d_steps * forward(1),
    }
    validation = len(data.validation_rows) * forward(config.validation.beam)
    return sum(
        data.batch_size * per_image[stage] + validation * (stage != Stage.PRETRAIN_D)
        for stage, _ in schedule.epochs
    )
