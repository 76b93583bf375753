"""The CIDEr-D reward's share of a policy-gradient step, in one process and without D."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from rlcap.config_files import load_config
from rlcap.data.scenes import scenes
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.reading import read_source
from rlcap.data.store import DATASET, write_dataset
from rlcap.metrics.cider import CiderReward
from rlcap.models.chance import fold
from rlcap.models.hardware import compute_dtype, freeze, mixed_precision
from rlcap.rl.estimators import leave_one_out
from rlcap.rl.losses import Samples, generator_losses
from rlcap.rl.rewards import cider_reward, weighted_sum
from rlcap.rl.rollouts import Rollouts
from rlcap.storage import Folder
from rlcap.training.job import Job

_CPU = torch.device("cpu")
_LIKELIHOOD_STEPS = 150  # enough for samples of a real caption's length
_WARM_UP, _TIMED = 20, 50


def reward(data: Path | None) -> dict[str, float]:
    """`ratio` is a step's time over its reward's, for 32 images with 5 samples each."""
    with TemporaryDirectory() as scratch:
        _write_data(data, Folder.at(scratch))
        return _time_steps(Job(load_config({"data": {"path": scratch}, "batch_size": 32})))


def _write_data(data: Path | None, folder: Folder) -> None:
    """Flickr8k's captions, or the scenes', with random features of the default encoder's size."""
    references = [scene.captions() for scene in scenes()["train"]]
    if data:
        photos = read_source(data / "flickr8k", None, Columns(), Path(folder.path)).photos
        references = [photo.references for photo in photos if photo.split == "train"]
    names = list(map(str, range(len(references))))
    columns = {"id": names, "path": names, "digest": names, "references": references}
    vectors, grids = (torch.randn(len(names), *shape).half() for shape in ((768,), (36, 384)))
    with folder.claim(DATASET):
        table = columns | {"split": ["train"] * len(names)}
        write_dataset(folder, table, vectors.numpy(), grids.numpy(), "random", "word")


def _time_steps(job: Job) -> dict[str, float]:
    dtype, batches, features = compute_dtype(_CPU), job.batches("policy"), job.features(_CPU)
    generator, policy = job.new_generator(), freeze(job.new_generator(), _CPU, dtype)
    optimizer = torch.optim.Adam(generator.parameters(), 2e-3, fused=True)

    def update(images: torch.Tensor, references: tuple, samples: Samples) -> None:
        with mixed_precision(_CPU, dtype):
            losses = generator_losses(generator, features[images], *references, samples)
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()

    for step in range(_LIKELIHOOD_STEPS):
        images = torch.from_numpy(batches[step])
        nothing = torch.zeros(len(images), 0, generator.max_length)
        update(images, job.corpus.every(images), Samples(nothing.long(), nothing))
    policy.load_state_dict(generator.state_dict())

    cider, times = CiderReward(*job.training_tokens()), []
    for step in range(_WARM_UP + _TIMED):
        started, images = time.perf_counter(), torch.from_numpy(batches[step])
        pay = weighted_sum([(1, cider_reward(cider, batches[step]))])
        rollouts = Rollouts(policy, features[images], pay, fold(step, images), samples=5)
        sampled = time.perf_counter()
        rewards = rollouts.rewards()
        paid = time.perf_counter()
        samples = Samples(rollouts.captions, leave_one_out(rollouts, rewards))
        update(images, job.corpus.every(images[:0]), samples)
        times.append((time.perf_counter() - started, paid - sampled))
    step_seconds, reward_seconds = np.mean(times[_WARM_UP:], axis=0).tolist()
    return {
        "ratio": step_seconds / reward_seconds,
        "reward_share": reward_seconds / step_seconds,
        "step_seconds": step_seconds,
        "reward_seconds": reward_seconds,
    }
