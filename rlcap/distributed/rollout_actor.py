"""The rollout actor: G acts in the environment, and a copy of D pays the reward."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rlcap.distributed.resources import actor_device
from rlcap.runtime.devices import configure_process
from rlcap.training.context import RunContext
from rlcap.training.rollout_worker import RolloutWorker
from rlcap.training.weights import WeightSubscriber


class RequestState(NamedTuple):
    """What to work with. Every request names it, so an actor can never miss an update."""

    settings: ray.ObjectRef
    generator: ray.ObjectRef
    discriminator: ray.ObjectRef | None
    threads: int


class RolloutActor(EnvRunner, Checkpointable):
    """A `RolloutWorker` that follows what is published. It has no state that a request does not bring."""

    _settings: ray.ObjectRef | None = None

    def sample(  # type: ignore[override]
        self, published: RequestState, images: np.ndarray, keys: np.ndarray
    ) -> dict[str, np.ndarray]:
        batch = self._sampler_at(published).sample(images, keys)
        return {**batch, "generator_version": np.full(len(images), self._generator.version)}

    def negatives(
        self, published: RequestState, images: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        return self._sampler_at(published).negatives(images, keys)

    def caption(self, published: RequestState, images: np.ndarray) -> list[str]:
        return self._sampler_at(published).caption(images)

    def _sampler_at(self, published: RequestState) -> RolloutWorker:
        configure_process(published.threads)
        if published.settings != self._settings:
            self._sampler = RolloutWorker(RunContext(ray.get(published.settings)), actor_device())
            self._generator = WeightSubscriber(self._sampler.generator)
            self._discriminator = WeightSubscriber(self._sampler.discriminator)
            self._settings = published.settings
        self._generator.follow(published.generator)
        if published.discriminator:
            self._discriminator.follow(published.discriminator)
        return self._sampler

    def __repr__(self) -> str:
        return f"rollouts {getattr(self, 'worker_index', '')}"  # its name in Ray's dashboard

    # What RLlib asks of a runner.

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        job = RunContext(self.config.settings)
        prefix = gym.spaces.MultiDiscrete([len(job.vocabulary)] * job.config.generator.max_length)
        state = gym.spaces.Tuple([gym.spaces.Discrete(len(job.dataset.vectors)), prefix])
        return {DEFAULT_MODULE_ID: (state, gym.spaces.Discrete(len(job.vocabulary)))}

    def assert_healthy(self) -> None:
        """An actor whose set-up failed never gets here, and there is nothing else to check."""

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}
