"""A run's settings, in the form that RLlib builds an Algorithm from."""

import logging
from collections.abc import Collection
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlcap.distributed import ray_internals
from rlcap.distributed.learner import GeneratorLearner, GeneratorModule
from rlcap.distributed.resources import ResourcePlan
from rlcap.distributed.rollout_actor import RolloutActor
from rlcap.storage.folder import Folder
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import BranchPoints


class CaptionGANConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        logging.getLogger("ray.rllib").setLevel(logging.ERROR)  # its warnings are for its own users
        self.context: Any = None
        self.plan: Any = None
        self.folder: Any = None
        self.searched: Any = ()
        self.branch_points: Any = ()
        self.env_runner_cls = RolloutActor
        # A failed request must raise. RLlib would log it and train on the rest of the batch.
        self.restart_failed_env_runners = False
        ray_internals.disable_env_runner_sync(self)
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        self.log_gradients = self.log_sys_usage = False

    def get_default_learner_class(self) -> type[GeneratorLearner]:
        return GeneratorLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        options = {"context": self.context, "device": "cuda" if self.plan.learner.gpus else "cpu"}
        return RLModuleSpec(GeneratorModule, model_config=options)


def algorithm_options(
    context: RunContext,
    plan: ResourcePlan,
    folder: Folder,
    searched: Collection[str] = (),
    branch_points: BranchPoints = (),
) -> dict[str, Any]:
    """The config of `CaptionGAN`, for its constructor or for Tune.

    `searched` names the settings in which a search's trials differ.
    """
    return {
        "context": context,
        "plan": plan,
        "folder": folder,
        "searched": tuple(searched),
        "branch_points": tuple(branch_points),
        "num_env_runners": plan.rollout_actors,
        "num_cpus_per_env_runner": plan.rollouts.cpus,
        "num_gpus_per_env_runner": plan.rollouts.gpus,
        "num_gpus_per_learner": plan.learner.gpus,
    }
