"""How long a search with the pre-trained generator will take on a CPU."""

import random
from contextlib import suppress

from rlcap.config.files import load_config
from rlcap.runtime.errors import UserError
from rlcap.training.context import RunContext
from rlcap.training.forecast import cpu_seconds
from rlcap.training.stage_cache import epoch_keys
from rlcap.tuning.space import TrialPlan

_MAX_SAMPLED = 12  # trials, since each one tokenizes the training captions


def search_seconds(context: RunContext, trials: TrialPlan, threads: int, ended: set[int]) -> float:
    """For the trials that have not ended, one at a time and unpruned.

    An epoch that they share through the stage cache counts once. A large search is scaled up from
    a sample. Optuna's trials count as the config's own schedule.
    """
    left = [choice for n, choice in enumerate(trials.choices or [], 1) if n not in ended] or [{}]
    sample = random.Random(0).sample(left, min(len(left), _MAX_SAMPLED))
    unshared, shared = 0.0, dict[str, float]()
    for choice in sample:
        with suppress(UserError):  # such a trial fails at its start, and the search goes on
            trial = context.with_config(load_config(context.config, choice))
            if not trial.networks.pretrained:
                continue
            epochs, at_the_end = cpu_seconds(trial, threads)
            if context.config.search.share_stages:
                shared.update(zip(epoch_keys(trial), epochs, strict=True))
            else:
                unshared += sum(epochs)
            unshared += at_the_end
    return (unshared + sum(shared.values())) * (trials.total - len(ended)) / len(sample)
