"""What Ray costs: adversarial epochs of `rlcap train`, against the same work in one process."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.bench import Bench, Size
from benchmarks.commands import ends_of, rlcap
from benchmarks.timing import Work, seconds
from rlcap.config.files import load_config
from rlcap.distributed.discriminator_actor import DiscriminatorActor
from rlcap.rl.losses import Samples
from rlcap.runtime.devices import copy_weights
from rlcap.runtime.rng import fold_in
from rlcap.training.context import RunContext
from rlcap.training.prefetch import feed
from rlcap.training.rollout_worker import RolloutWorker, keyed_images

_ROUNDS = 3  # the first is each side's warm-up


def ray(bench: Bench, size: Size) -> dict[str, float]:
    """The default recipe. `rlcap train` also assesses D, and writes its curves and checkpoint."""
    settings = {
        "data.path": bench.dataset.folder.path,
        "batch_size": int(32 * size.scale),
        "precision": size.precision,
        "min_count": 1 if size.words else 5,
        "schedule.generator_pretrain_epochs": 2 if size.whole else 1,
        "schedule.discriminator_pretrain_epochs": 0,
        "schedule.adversarial_epochs": _ROUNDS if size.whole else 2,
        "schedule.generator_epochs": 1 if size.whole else 0.4,
        "schedule.discriminator_epochs": 0.25 if size.whole else 0.1,
    }
    with TemporaryDirectory() as run:
        lines = rlcap("train", "--out", run, *(f"{key}={v}" for key, v in settings.items()))
        ends = ends_of("adversarial", lines)
        one_round = _in_one_process(settings | {"start_from": str(Path(run, "pretrained"))}, bench)
    own, alone = ends[-1] - ends[0], sum([seconds(one_round, n) for n in range(len(ends))][1:])
    return {"ratio": alone / own, "seconds": own, "baseline_seconds": alone}


def _in_one_process(settings: dict, bench: Bench) -> Work:
    job, device, threads = RunContext(load_config(settings)), bench.device, torch.get_num_threads()
    trainer, sampler = job.new_trainer(job.new_generator().to(device)), RolloutWorker(job, device)
    policy, features, judge = job.config.policy, job.features(device), DiscriminatorActor()
    trainer.restart(trainer.generator.state_dict(), *job.rates("policy"))
    judge.start(job.config, device)
    of_g, of_d = job.batches("policy"), job.batches("discriminator")

    def sample(steps: range, now: int) -> list[dict]:
        copy_weights(sampler.generator, trainer.generator.parameters())
        return [sampler.sample(**keyed_images(of_g, steps))]

    def one_round(epoch: int) -> None:
        sampled = feed(of_g, job.schedule.policy_steps(epoch), policy.max_lag, sample, list)
        for turn in job.schedule.turns(epoch):
            for step in turn.generator:
                images, key, batch = torch.tensor(of_g[step]), of_g.key(step), next(sampled)
                samples = Samples(*(torch.from_numpy(batch[name]) for name in Samples._fields))
                trainer.update(
                    features[images], job.lesson(images, key, samples), fold_in(key, images)
                )
            if steps := turn.discriminator:
                judge.train(steps, threads, sampler.negatives(**keyed_images(of_d, steps)))
                copy_weights(sampler.discriminator, judge.trainer.model.parameters())
        copy_weights(sampler.generator, trainer.average.parameters())
        job.scorer.score(sampler.caption(job.validation_rows))

    return one_round
