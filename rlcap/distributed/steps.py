"""The paper's six steps. Validation, checkpoints and RLlib's life cycle are in algorithm.py."""

from collections.abc import Callable, Iterator
from itertools import islice, starmap

import numpy as np
import ray
import torch
from torch import Tensor

from rlcap.distributed.learner import LearnerGroup
from rlcap.distributed.step_log import StepLog
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.models.tokens import token_mask
from rlcap.training.context import RunContext
from rlcap.training.generator_trainer import read_losses
from rlcap.training.optimizers import optimizer_settings
from rlcap.training.prefetch import Arrays, prefetch, steps_per_request
from rlcap.training.schedule import Stage

_NEGATIVES_AT_ONCE = 32  # batches of D
_SPREAD_IMAGES = 32  # on which the match's scale is measured
_MIN_SPREADS = 0.05, 0.005  # of CIDEr-D and of the match, for a G whose samples are all alike
_LOSSES_AT_ONCE = 32  # G's losses are read in groups, so that a GPU rarely waits for the host


class TrainingSteps:
    """A `range` of steps stands for batches of training images: see `training/schedule.py`."""

    def __init__(
        self, context: RunContext, learners: LearnerGroup, workers: WorkerGroup, log: StepLog
    ) -> None:
        self._context, self._learners, self._workers, self._log = context, learners, workers, log
        self._batches = {name: context.data.batches(name) for name in ("policy", "discriminator")}
        self._discriminator_update: ray.ObjectRef | None = None

    def run(self, stage: Stage, steps: range, pretrained: Callable[[], dict[str, Tensor]]) -> None:
        """Runs one segment. `pretrained` gives the best weights of step 1, for the later stages."""
        if stage == Stage.PRETRAIN_G:
            self.pretrain_generator(steps)  # step 1
        elif stage == Stage.PRETRAIN_D:
            self._workers.publish_generator(self._learners.pack(pretrained()))
            self.train_discriminator(steps)  # steps 2 and 3
        elif stage == Stage.ADVERSARIAL:
            if steps.start == 0:
                settings = optimizer_settings(self._context, "policy")
                self._learners.trainer.restart(pretrained(), *settings)
            self._publish_reference(pretrained)
            rollouts = self._start_rollouts(steps)
            for turn in self._context.schedule.turns(steps):
                self.train_generator(turn.generator, rollouts)  # step 4
                self.train_discriminator(turn.discriminator)  # steps 5 and 6
            self._log.mean("generator/clipped", self._learners.trainer.take_clipped_share())
        self._wait_for_discriminator()
        self._workers.set_concurrent(False)

    def pretrain_generator(self, steps: range) -> None:
        """Trains G by maximum likelihood."""
        self._learners.synchronize(self._workers.plan.learner.threads)
        self._update_generator("likelihood_loss", ((step, None) for step in steps))

    def train_generator(self, steps: range, rollouts: Iterator[Arrays]) -> None:
        """Trains G by policy gradient."""
        self._update_generator("policy_loss", ((s, self._next(rollouts, s)) for s in steps))

    def generate_negatives(self, steps: range) -> list[ray.ObjectRef]:
        """Has G write one caption for each image of D's next steps."""
        request = self._batches["discriminator"].rollout_request(steps)
        return self._workers.call_rollout_actors("negatives", **request)

    def train_discriminator(self, steps: range) -> None:
        """Starts D's training on new negatives. It runs in D's actor, beside G's next steps."""
        for start in range(0, len(steps), _NEGATIVES_AT_ONCE):
            chunk = steps[start : start + _NEGATIVES_AT_ONCE]
            if self._workers.take_turns:
                self._wait_for_discriminator()
            negatives = self.generate_negatives(chunk)
            self._wait_for_discriminator()
            self._discriminator_update = self._workers.train_discriminator(chunk, negatives)
        if steps:
            self._workers.publish_discriminator()

    def _publish_reference(self, pretrained: Callable[[], dict[str, Tensor]]) -> None:
        """The reference model, and the scale that gives its samples' match CIDEr-D's spread."""
        workers, batches = self._workers, self._batches["policy"]
        if not workers.reference:
            workers.reference = workers.publish_generator(self._learners.pack(pretrained()))
            if self._context.uses_match:
                request = batches.rollout_request(range(max(1, _SPREAD_IMAGES // len(batches[0]))))
                spreads = np.concatenate(ray.get(workers.call_rollout_actors("spreads", **request)))
                cider, match = np.maximum(spreads.mean(axis=0), _MIN_SPREADS)
                workers.match_scale = float(f"{cider / match:.2g}")  # the same on any actors
        if self._context.uses_match:
            self._log.mean("reward/match_scale", workers.match_scale)

    def _start_rollouts(self, steps: range) -> Iterator[Arrays]:
        """Every segment starts from the latest weights of G and D, as a resumed one would."""
        max_lag, batches = self._context.config.policy.max_lag, self._batches["policy"]
        self._workers.set_concurrent(max_lag > 0)
        self._learners.synchronize(self._workers.plan.learner.threads)
        self._workers.publish_discriminator()

        def request(chunk: range, now: int) -> list[ray.ObjectRef]:
            weights = self._learners.pack(self._learners.trainer.weights, version=now)
            self._workers.publish_generator(weights)
            self._learners.trainer.generator.release_memory()
            return self._workers.call_rollout_actors("sample", **batches.rollout_request(chunk))

        size = steps_per_request(max_lag)
        for number, batch in enumerate(prefetch(batches, steps, max_lag, request, ray.get)):
            self._workers.lend_cores(number % size >= size / 2)
            yield batch

    def _next(self, rollouts: Iterator[Arrays], step: int) -> Arrays:
        with self._log.timer("rollouts"):
            batch = next(rollouts)
        self._log.mean("generator/reward", batch["rewards"].mean())
        tokens = int(token_mask(torch.tensor(batch["captions"])).sum())
        self._log.mean("generator/entropy", -batch["log_probs"].sum() / tokens)
        for kl in batch["kl"][~np.isnan(batch["kl"])]:
            self._log.mean("generator/kl", kl)
        self._log.max("generator/lag", int(step - batch["generator_version"].min()))
        return batch

    def _update_generator(self, loss: str, batches: Iterator[tuple[int, Arrays | None]]) -> None:
        def update(step: int, rollouts: Arrays | None) -> Tensor:
            self._log.on_step()
            with self._log.timer("learner"):
                return self._learners.update(step, rollouts)

        while losses := list(starmap(update, islice(batches, _LOSSES_AT_ONCE))):
            for value in read_losses(losses):
                self._log.mean(f"generator/{loss}", value)

    def _wait_for_discriminator(self) -> None:
        if self._discriminator_update:
            with self._log.timer("discriminator"):
                steps, self._discriminator_update = ray.get(self._discriminator_update), None
            for metrics in steps:
                for name, value in metrics.items():
                    self._log.mean(f"discriminator/{name}", value)
                self._log.on_step()
