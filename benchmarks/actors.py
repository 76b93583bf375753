"""What Ray costs: adversarial epochs of `rlcap train`, against the same work in one process."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, Size
from benchmarks.commands import ends_of, rlcap
from benchmarks.timing import Work, seconds
from rlcap.config.files import load_config
from rlcap.runtime.devices import copy_weights
from rlcap.training.context import RunContext
from rlcap.training.discriminator_worker import DiscriminatorWorker
from rlcap.training.generator_worker import GeneratorWorker
from rlcap.training.optimizers import optimizer_settings
from rlcap.training.prefetch import prefetch
from rlcap.training.rollout_worker import RolloutWorker

_ROUNDS = 2  # that are timed. One more before them is each side's warm-up.


def ray(bench: Bench, size: Size) -> dict[str, float]:
    """The default recipe. `rlcap train` also assesses D, and writes its curves and checkpoint."""
    settings = {
        "data.path": bench.dataset.folder.path,
        "batch_size": int(32 * size.scale),
        "precision": size.precision,
        "min_count": 1 if size.words else 5,
        "schedule.generator_pretrain_epochs": 2 if size.whole else 1,
        "schedule.discriminator_pretrain_epochs": 0,
        "schedule.adversarial_epochs": (_ROUNDS if size.whole else 1) + 2,
        "schedule.generator_epochs": 1 if size.whole else 0.4,
        "schedule.discriminator_epochs": 0.25 if size.whole else 0.1,
    }
    with TemporaryDirectory() as run:
        lines = rlcap("train", "--out", run, *(f"{key}={v}" for key, v in settings.items()))
        # The last round is reported only after the run's models have been scored and saved.
        ends = ends_of("adversarial", lines)[:-1]
        one_round = _in_one_process(settings | {"start_from": str(Path(run, "pretrained"))}, bench)
    own, alone = ends[-1] - ends[0], sum([seconds(one_round, n) for n in range(len(ends))][1:])
    return {"ratio": alone / own, "seconds": own, "baseline_seconds": alone}


def _in_one_process(settings: dict, bench: Bench) -> Work:
    """The same workers as the actors have, called directly."""
    context, device = RunContext(load_config(settings)), bench.device
    data, schedule, max_lag = context.data, context.schedule, context.config.policy.max_lag
    learner = GeneratorWorker(context, context.networks.new_generator(device))
    rollouts, discriminator = RolloutWorker(context, device), DiscriminatorWorker(context, device)
    learner.trainer.restart(learner.trainer.weights, *optimizer_settings(context, "policy"))
    g_batches, d_batches = data.batches("policy"), data.batches("discriminator")

    def sample(steps: range, now: int) -> list[dict]:
        rollouts.generator.load_weights(learner.trainer.weights)
        return [rollouts.sample(**g_batches.rollout_request(steps))]

    def one_round(epoch: int) -> None:
        sampled = prefetch(g_batches, schedule.policy_steps(epoch), max_lag, sample, list)
        for turn in schedule.turns(schedule.policy_steps(epoch)):
            for step in turn.generator:
                learner.update(step, next(sampled))
            if steps := turn.discriminator:
                discriminator.train(steps, rollouts.negatives(**d_batches.rollout_request(steps)))
                trained = discriminator.trainer.model.parameters()
                copy_weights(rollouts.discriminator.parameters(), trained)
        rollouts.generator.load_weights(learner.trainer.ema)
        data.scorer.score(rollouts.caption(data.validation_rows))

    return one_round
