"""G's learners. One runs in the Algorithm's process, and any others are actors."""

import uuid
from collections.abc import Mapping
from typing import Any

import ray
import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlcap.distributed import ray_internals
from rlcap.distributed.failures import WorkerLost
from rlcap.distributed.process_group import ProcessGroup
from rlcap.distributed.resources import ResourcePlan
from rlcap.distributed.weights import PackedWeights, pack
from rlcap.runtime.devices import configure_process
from rlcap.training.generator_worker import GeneratorWorker, Shard
from rlcap.training.prefetch import Arrays


class GeneratorModule(TorchRLModule):
    def setup(self) -> None:
        context, device = self.model_config["context"], self.model_config["device"]
        self.generator = context.networks.new_generator(torch.device(device))


class GeneratorLearner(TorchLearner):
    """A `GeneratorWorker` as RLlib's learner."""

    # RLlib's loss and gradient hooks are not used, so that a GPU can run an update as one graph.
    compute_loss_for_module = None

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.worker = GeneratorWorker(self.config.context, self.module[module_id].generator)
        self.trainer = trainer = self.worker.trainer
        self.register_optimizer(
            module_id=module_id, optimizer=trainer.optimizer, params=list(trainer.weights.values())
        )

    def update(self, step: int, rollouts: Arrays | None = None) -> Tensor:  # type: ignore[override]
        return self.worker.update(step, rollouts)

    def join(self, name: str, rank: int, world_size: int) -> None:
        self._group = ProcessGroup(name, rank, world_size, self.trainer.generator.device)
        self.worker.shard = Shard(rank, world_size, self._group.all_reduce)


class RemoteLearner(GeneratorLearner):
    """An actor that trains on its shard of each batch, and makes the same update as the others."""

    def synchronize(self, state: dict[str, Any], threads: int) -> None:
        self.trainer.set_state(state)
        configure_process(threads)

    def update_or_leave(self, step: int, rollouts: Arrays | None) -> None:
        """If the update fails, the other learners must not wait for this one's gradient."""
        try:
            self.update(step, rollouts)
        except BaseException:
            self._group.leave()
            raise

    def __repr__(self) -> str:
        return "remote learner"  # its name in Ray's dashboard


class LearnerGroup:
    """All of a run's learners. The local one's state is what the run saves and publishes."""

    def __init__(self, local: GeneratorLearner, plan: ResourcePlan) -> None:
        self._local, self.trainer, self._joined = local, local.trainer, False
        self.remote = [
            ray.remote(RemoteLearner)
            .options(**plan.actor_options(index))
            .remote(config=local.config, module_spec=ray_internals.module_spec(local))
            for index in plan.remote_learner_bundles()
        ]

    def pack(self, weights: Mapping[str, Tensor], version: int = 0) -> PackedWeights:
        """G's trainable weights, taken from `weights`, in the form that rollout actors load."""
        return pack((weights[name] for name in self.trainer.weights), version, self.trainer.dtype)

    def synchronize(self, threads: int) -> None:
        """Copies the local learner's state to the others, since only it is restored or reset."""
        if not self.remote:
            return
        if not self._joined:
            ray.get([learner.build.remote() for learner in self.remote])
            name, size = uuid.uuid4().hex, 1 + len(self.remote)
            joins = [each.join.remote(name, n, size) for n, each in enumerate(self.remote, 1)]
            self._local.join(name, 0, size)
            self._joined = bool(ray.get(joins))
        state = ray.put(self.trainer.get_state())
        ray.get([learner.synchronize.remote(state, threads) for learner in self.remote])

    def update(self, step: int, rollouts: Arrays | None = None) -> Tensor:
        others = [learner.update_or_leave.remote(step, rollouts) for learner in self.remote]
        try:
            return self._local.update(step, rollouts)
        except WorkerLost:
            ray.get(
                ray.wait(others, timeout=5)[0]
            )  # raises that learner's own error, if it has one
            raise

    def stop(self) -> None:
        for learner in self.remote:
            ray.kill(learner)
