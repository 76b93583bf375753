"""A run's rollout actors and discriminator actor, and the weights that they are to use."""

from typing import Any

import numpy as np
import ray

from rlcap.distributed.discriminator_actor import DiscriminatorActor
from rlcap.distributed.resources import ResourcePlan
from rlcap.distributed.rollout_actor import RequestState
from rlcap.distributed.weights import PackedWeights
from rlcap.runtime.devices import configure_process
from rlcap.training.context import RunContext

_IMAGES_PER_THREAD = 16  # with fewer in a batch, more threads hardly speed up an LSTM's update


class WorkerGroup:
    """Only `call_discriminator` and `lend_cores` wait for an actor."""

    def __init__(self, plan: ResourcePlan) -> None:
        self._sequential_plan = self.plan = plan
        self.rollout_actors: list[Any] = []
        options = plan.actor_options(-1)
        self.discriminator: Any = ray.remote(DiscriminatorActor).options(**options).remote()

    def start_run(self, context: RunContext) -> None:
        """The actors may have served another run before."""
        self._context = ray.put(context)
        self._started = self.discriminator.start_run.remote(context, context.networks.max_length)
        self.reference: ray.ObjectRef | None = None
        """The weights of G as pre-training left it."""
        self.match_scale = 1.0
        plan, images = self._sequential_plan, context.data.batch_size
        # A pre-trained generator's rollouts take longer than its updates, so they free no cores.
        is_worth_it = images >= _IMAGES_PER_THREAD * plan.learner.threads
        self._lends_cores = plan.shares_cores and is_worth_it and not context.networks.pretrained
        self._running: list[ray.ObjectRef] = []
        self.set_concurrent(False)

    def set_concurrent(self, concurrent: bool) -> None:
        """Actors that work concurrently divide the cores. Otherwise each uses all of them."""
        self._concurrent = concurrent
        self.plan = self._sequential_plan.concurrent() if concurrent else self._sequential_plan
        configure_process(self.plan.learner.threads)
        self._reward_weights = self._latest_discriminator = None

    @property
    def take_turns(self) -> bool:
        """Whether each actor uses all of the same cores, so that two must not work at once.

        Their threads would spin while they wait for each other.
        """
        return self._sequential_plan.shares_cores and not self._concurrent

    def lend_cores(self, lend: bool) -> None:
        """Waits for the actors and gives the learner their cores, or takes those back.

        An LSTM's rollouts take about half as long as its updates. The caller decides by the step's
        number and never by timing, since the number of threads changes the rounding.
        """
        if self._lends_cores:
            if lend:
                ray.wait(self._running, num_returns=len(self._running))
            configure_process((self._sequential_plan if lend else self.plan).learner.threads)

    def publish_generator(self, weights: PackedWeights) -> ray.ObjectRef:
        self._generator = ray.put(weights)
        return self._generator

    def publish_discriminator(self) -> None:
        """Concurrent rollouts are paid by the D of one turn ago, so that they never wait for it."""
        previous = self._latest_discriminator
        self._latest_discriminator = latest = self.discriminator.publish.remote()
        self._reward_weights = previous if self._concurrent and previous else latest

    def call_rollout_actors(
        self, method: str, *arguments: Any, **arrays: np.ndarray
    ) -> list[ray.ObjectRef]:
        """Each array has one row for each image. The rows are divided among the actors."""
        count, threads = len(arrays["images"]), self.plan.rollouts.threads
        discriminator = self._reward_weights if method == "sample" else None
        state = RequestState(
            self._context, self._generator, discriminator, self.reference, self.match_scale, threads
        )
        shards = np.array_split(np.arange(count), min(count, len(self.rollout_actors)))
        self._running = [  # an actor takes its calls in order, so these finish last
            getattr(actor, method).remote(
                state, *arguments, **{k: v[rows] for k, v in arrays.items()}
            )
            for actor, rows in zip(self.rollout_actors, shards, strict=False)
        ]
        return self._running

    def train_discriminator(self, steps: range, negatives: list[ray.ObjectRef]) -> ray.ObjectRef:
        return self.discriminator.train.remote(steps, self.plan.discriminator.threads, *negatives)

    def call_discriminator(self, method: str, *arguments: Any) -> Any:
        """Waits for the result. It also raises any error from the actor's `start_run`."""
        return ray.get([self._started, getattr(self.discriminator, method).remote(*arguments)])[1]

    def stop(self) -> None:
        ray.kill(self.discriminator)
