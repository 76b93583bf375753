"""Turns the config's epoch counts into numbered steps. A step is one batch of images."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from rlcap.config.settings import Config

# In steps. On a CPU, a step takes seconds with the pre-trained generator or Monte Carlo rollouts.
_SHORT_SEGMENT, _LONG_SEGMENT = 40, 1000


class Stage(StrEnum):
    START = "start"  # only validates the model in `start_from`
    PRETRAIN_G = "pre-train G"
    PRETRAIN_D = "pre-train D"
    ADVERSARIAL = "adversarial"


LENGTH_SETTINGS = {
    Stage.PRETRAIN_G: "schedule.generator_pretrain_epochs",
    Stage.PRETRAIN_D: "schedule.discriminator_pretrain_epochs",
    Stage.ADVERSARIAL: "schedule.adversarial_epochs",
}
"""The setting that gives each stage its length."""


class Turn(NamedTuple):
    """Steps of G and then steps of D. G's are counted within a stage, and D's over the run."""

    generator: range
    discriminator: range


class Schedule:
    def __init__(self, config: Config, batch_size: int, training_images: int) -> None:
        counts, reranks = config.schedule, config.decoding.method == "consensus"
        self._per_epoch = math.ceil((counts.epoch_images or training_images) / batch_size)
        trains_d = bool(config.reward.discriminator and (counts.adversarial_epochs or reranks))
        self.lengths = {
            Stage.START: int(bool(config.start_from)),
            Stage.PRETRAIN_G: counts.generator_pretrain_epochs,
            Stage.PRETRAIN_D: trains_d * counts.discriminator_pretrain_epochs,
            Stage.ADVERSARIAL: counts.adversarial_epochs,
        }
        self.epochs = [(stage, i) for stage, count in self.lengths.items() for i in range(count)]
        self._g_steps = self._batches(counts.generator_epochs)
        self._d_steps = trains_d * self._batches(counts.discriminator_epochs)
        self._turn_steps = counts.turn_batches or self._g_steps
        self._is_vlm = config.generator.kind == "vlm"
        self._is_monte_carlo = config.policy.estimator.startswith("monte_carlo")

    def _batches(self, epochs: float) -> int:
        return max(1, round(epochs * self._per_epoch)) if epochs else 0

    def has_discriminator(self, stage: Stage) -> bool:
        """Whether D has been trained by the end of an epoch of this stage."""
        trained = self.lengths[Stage.PRETRAIN_D] or self._d_steps
        return stage in (Stage.PRETRAIN_D, Stage.ADVERSARIAL) and bool(trained)

    def pretraining(self, epoch: int) -> range:
        return range(epoch * self._per_epoch, (epoch + 1) * self._per_epoch)

    def policy_steps(self, epoch: int) -> range:
        return range(epoch * self._g_steps, (epoch + 1) * self._g_steps)

    def segments(self, stage: Stage, epoch: int, done: int = 0) -> list[range]:
        """An epoch's steps, or a round's steps of G, in parts between which a run can be saved.

        The first `done` steps are left out. No rollout is sampled ahead across a part's border, so
        saving there does not change a run.
        """
        if stage == Stage.START:
            return []
        steps = self.policy_steps(epoch) if stage == Stage.ADVERSARIAL else self.pretraining(epoch)
        is_slow = self._is_vlm or (self._is_monte_carlo and stage == Stage.ADVERSARIAL)
        size = _SHORT_SEGMENT if is_slow else _LONG_SEGMENT
        return [steps[start : start + size] for start in range(done, len(steps), size)]

    def turns(self, steps: range) -> Iterator[Turn]:
        """The turns among some steps of one round. D's steps are spread evenly among G's."""
        pretrained = self.lengths[Stage.PRETRAIN_D] * self._per_epoch
        whole = self.policy_steps(steps.start // self._g_steps)
        for start in range(0, self._g_steps, self._turn_steps):
            turn = whole[start : start + self._turn_steps]
            first, last = (
                pretrained + step * self._d_steps // self._g_steps
                for step in (turn.start, turn.stop)
            )
            if part := range(max(turn.start, steps.start), min(turn.stop, steps.stop)):
                yield Turn(part, range(first, last if part.stop == turn.stop else first))

    def steps_per_epoch(self, stage: Stage) -> int:
        """The steps of G and D together."""
        return {Stage.START: 0, Stage.ADVERSARIAL: self._g_steps + self._d_steps}.get(
            stage, self._per_epoch
        )
