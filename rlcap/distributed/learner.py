"""G's trainer as RLlib's learner, and the learners that divide each batch among them."""

import uuid
from typing import Any

import ray
import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlcap.distributed.failures import WorkerLost
from rlcap.distributed.process_group import ProcessGroup
from rlcap.distributed.resources import ResourcePlan
from rlcap.rl.losses import Samples, TrainBatch
from rlcap.runtime.devices import configure_process
from rlcap.runtime.rng import fold_in, make_key
from rlcap.training.context import RunContext
from rlcap.training.prefetch import Arrays


class GeneratorModule(TorchRLModule):
    def setup(self) -> None:
        self.job = RunContext(self.model_config["settings"])
        self.generator = self.job.new_generator()


class GeneratorLearner(TorchLearner):
    # The trainer takes an update whole, which a GPU replays with no pause for RLlib's hooks.
    compute_loss_for_module = None

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        module = self.module[module_id]
        self._job, self.trainer = module.job, module.job.new_trainer(module.generator)
        self._features = self._job.features(self.device)
        self._batches = {stage: self._job.batches(stage) for stage in ("likelihood", "policy")}
        self._ring: ProcessGroup | None = None
        self.register_optimizer(
            module_id=module_id, optimizer=self.trainer.optimizer, params=list(module.parameters())
        )

    def update(self, step: int, sampled: Arrays | None = None) -> Tensor:  # type: ignore[override]
        """Learns a step's batch, by likelihood or from its samples. Returns the loss.

        Tokens are weighted for the whole batch, so the learners' gradients add up to its gradient.
        """
        batches = self._batches["policy" if sampled else "likelihood"]
        samples = Samples(*(torch.tensor(sampled[n]) for n in Samples._fields)) if sampled else None
        images, key = torch.tensor(batches[step]), batches.key(step)
        parts = [images, *self._job.lesson(images, key, samples)]
        if ring := self._ring:
            parts = [part.tensor_split(ring.size)[ring.rank] for part in parts]
        images, lesson = parts[0], TrainBatch(*parts[1:])
        features, keys = self._features[images], fold_in(make_key(key, "dropout"), images)
        policy = self._job.config.policy
        for number in range(policy.passes if sampled and policy.estimator == "ppo" else 1):
            loss = self.trainer.update(features, lesson, keys, number > 0, ring and ring.all_reduce)
        return loss

    def join(self, name: str, rank: int, size: int) -> None:
        self._ring = ProcessGroup(name, rank, size)


class RemoteLearner(GeneratorLearner):
    """An actor that makes the same updates as the algorithm's own learner."""

    def catch_up(self, state: dict[str, Any], threads: int) -> None:
        self.trainer.set_state(state)
        configure_process(threads)

    def follow(self, step: int, sampled: Arrays | None) -> None:
        try:
            self.update(step, sampled)
        except BaseException:
            assert self._ring
            self._ring.leave()
            raise

    def __repr__(self) -> str:
        return "further learner"  # its name in Ray's dashboard


class Learners:
    """The algorithm's own learner, whose state is the run's, and any further ones."""

    def __init__(self, own: GeneratorLearner, plan: ResourcePlan) -> None:
        self._own, self._joined = own, False
        self.further = [
            ray.remote(RemoteLearner)
            .options(**plan.placement(bundle))
            .remote(config=own.config, module_spec=own._module_spec)
            for bundle in plan.further_bundles()
        ]

    def synchronise(self, threads: int) -> None:
        """Before an epoch's updates, since only the own learner is restarted or restored."""
        if not self.further:
            return
        if not self._joined:
            ray.get([learner.build.remote() for learner in self.further])
            name, size = uuid.uuid4().hex, 1 + len(self.further)
            joins = [each.join.remote(name, n, size) for n, each in enumerate(self.further, 1)]
            self._own.join(name, 0, size)
            self._joined = bool(ray.get(joins))
        state = ray.put(self._own.trainer.get_state())
        ray.get([learner.catch_up.remote(state, threads) for learner in self.further])

    def update(self, step: int, sampled: Arrays | None = None) -> Tensor:
        following = [learner.follow.remote(step, sampled) for learner in self.further]
        try:
            return self._own.update(step, sampled)
        except WorkerLost:
            ray.get(ray.wait(following, timeout=5)[0])  # a learner that failed has a better reason
            raise

    def stop(self) -> None:
        for learner in self.further:
            ray.kill(learner)
