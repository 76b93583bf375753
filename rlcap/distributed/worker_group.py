"""A run's actors as the algorithm uses them: requests that return at once, and their weights."""

from typing import Any

import numpy as np
import ray

from rlcap.config.settings import Config
from rlcap.distributed.discriminator_actor import DiscriminatorActor
from rlcap.distributed.resources import ResourcePlan
from rlcap.distributed.rollout_actor import RequestState
from rlcap.runtime.devices import configure_process
from rlcap.training.weights import Weights


class WorkerGroup:
    def __init__(self, plan: ResourcePlan) -> None:
        self._whole_plan = self.plan = plan
        self.runners: list[Any] = []
        self.discriminator: Any = (
            ray.remote(DiscriminatorActor).options(**plan.placement(-1)).remote()
        )

    def start(self, settings: Config) -> None:
        """Begins a run. The actors may have served another."""
        self._settings = ray.put(settings)
        self._started = self.discriminator.start.remote(settings)
        self.work_side_by_side(False)

    def work_side_by_side(self, at_once: bool) -> None:
        """Divides the cores among the actors, or gives all of them to each in its turn."""
        self._at_once = at_once
        self.plan = self._whole_plan.side_by_side() if at_once else self._whole_plan
        configure_process(self.plan.learner.threads)
        self._judge = self._newest_judge = None  # D's weights, which do not lag across the change

    def publish_generator(self, weights: Weights) -> None:
        self._generator = ray.put(weights)

    def publish_discriminator(self) -> None:
        """Side by side, rewards come from the turn before, so that no rollout waits for D."""
        last, self._newest_judge = self._newest_judge, self.discriminator.publish.remote()
        self._judge = last if self._at_once and last else self._newest_judge

    def roll_out(self, method: str, **arrays: np.ndarray) -> list[ray.ObjectRef]:
        """Divides arrays that have a row for each image among the rollout actors."""
        count, threads = len(arrays["images"]), self.plan.rollouts.threads
        judge = self._judge if method == "sample" else None
        published = RequestState(self._settings, self._generator, judge, threads)
        shares = np.array_split(np.arange(count), min(count, len(self.runners)))
        return [
            getattr(runner, method).remote(published, **{k: v[share] for k, v in arrays.items()})
            for runner, share in zip(self.runners, shares, strict=False)
        ]

    def train_discriminator(self, steps: range, negatives: list[ray.ObjectRef]) -> ray.ObjectRef:
        return self.discriminator.train.remote(steps, self.plan.discriminator.threads, *negatives)

    def ask_discriminator(self, method: str, *arguments: Any) -> Any:
        return ray.get([self._started, getattr(self.discriminator, method).remote(*arguments)])[1]

    def stop(self) -> None:
        ray.kill(self.discriminator)
