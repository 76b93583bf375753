"""The rollout actor: G acts in the environment, and a copy of D pays the reward."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rlcap.distributed.resources import actor_device
from rlcap.distributed.weights import WeightSubscriber
from rlcap.generators.saved import SavedModel
from rlcap.runtime.devices import configure_process
from rlcap.training.rollout_worker import RolloutWorker


class RequestState(NamedTuple):
    """The settings and weights to use. Every request has them, so no update can be missed."""

    context: ray.ObjectRef
    generator: ray.ObjectRef
    discriminator: ray.ObjectRef | None
    reference: ray.ObjectRef | None
    match_scale: float
    threads: int


class RolloutActor(EnvRunner, Checkpointable):
    """A `RolloutWorker` as RLlib's env runner. It keeps only what it can rebuild from a request."""

    _context: ray.ObjectRef | None = None

    def sample(  # type: ignore[override]
        self, state: RequestState, images: np.ndarray, keys: np.ndarray
    ) -> dict[str, np.ndarray]:
        batch = self._worker_for(state).sample(images, keys)
        return {**batch, "generator_version": np.full(len(images), self._generator.version)}

    def negatives(self, state: RequestState, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._worker_for(state).negatives(images, keys)

    def caption(self, state: RequestState, images: np.ndarray) -> list[str]:
        return self._worker_for(state).caption(images)

    def caption_as_shipped(
        self, state: RequestState, model: SavedModel, images: np.ndarray
    ) -> list[str]:
        return self._worker_for(state).caption_as_shipped(model, images)

    def signals_as_shipped(
        self, state: RequestState, model: SavedModel, images: np.ndarray
    ) -> tuple[list[str], np.ndarray]:
        return self._worker_for(state).signals_as_shipped(model, images)

    def spreads(self, state: RequestState, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._worker_for(state).spreads(images, keys)

    def function(self, state: RequestState, images: np.ndarray, captions: np.ndarray) -> np.ndarray:
        return self._worker_for(state).function(images, captions.tolist())

    def _worker_for(self, state: RequestState) -> RolloutWorker:
        configure_process(state.threads)
        if state.context != self._context:
            self.worker = RolloutWorker(ray.get(state.context), actor_device())
            self._generator = WeightSubscriber(self.worker.generator.trainable().values())
            self._discriminator = WeightSubscriber(self.worker.discriminator.parameters())
            self._reference = WeightSubscriber(self.worker.reference)
            self._context = state.context
        self._generator.load(state.generator)
        if state.reference:
            self._reference.load(state.reference)
            self.worker.match_scale = state.match_scale
        if state.discriminator:
            self._discriminator.load(state.discriminator)
            self.worker.discriminator_is_trained = self._discriminator.version > 0
        return self.worker

    def __repr__(self) -> str:
        return f"rollouts {getattr(self, 'worker_index', '')}"  # its name in Ray's dashboard

    # RLlib requires the rest.

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        """RLlib asks the runner in the Algorithm's process, which shares that process's context."""
        context = self.config.context
        tokens, images = len(context.networks.tokenizer), len(context.data.dataset.vectors)
        prefix = gym.spaces.MultiDiscrete([tokens] * context.networks.max_length)
        state = gym.spaces.Tuple([gym.spaces.Discrete(images), prefix])
        return {DEFAULT_MODULE_ID: (state, gym.spaces.Discrete(tokens))}

    def assert_healthy(self) -> None:
        """An actor that can answer is healthy."""

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}
