"""The schedule's epochs, turned into numbered batches."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from rlcap.config import Config


class Stage(StrEnum):
    START = "start"  # only validates the model in `start_from`
    PRETRAIN_G = "pre-train G"
    PRETRAIN_D = "pre-train D"
    ADVERSARIAL = "adversarial"


class Turn(NamedTuple):
    """Steps of G and then steps of D. G's are counted within a stage, and D's over the run."""

    generator: range
    discriminator: range


class Schedule:
    def __init__(self, config: Config, batches_per_epoch: int) -> None:
        counts, self._per_epoch = config.schedule, batches_per_epoch
        needs_d = bool(config.reward.discriminator and counts.adversarial_epochs)
        self.lengths = {
            Stage.START: int(bool(config.start_from)),
            Stage.PRETRAIN_G: counts.generator_pretrain_epochs,
            Stage.PRETRAIN_D: needs_d * counts.discriminator_pretrain_epochs,
            Stage.ADVERSARIAL: counts.adversarial_epochs,
        }
        self.epochs = [(stage, i) for stage, count in self.lengths.items() for i in range(count)]
        self.likelihood_epochs = self.lengths[Stage.START] + self.lengths[Stage.PRETRAIN_G]
        self._g = self._batches(counts.generator_epochs)
        self._d = needs_d * self._batches(counts.discriminator_epochs)
        self._turn = counts.turn_batches or self._g

    def _batches(self, epochs: float) -> int:
        return max(1, round(epochs * self._per_epoch)) if epochs else 0

    def pretraining(self, epoch: int) -> range:
        return range(epoch * self._per_epoch, (epoch + 1) * self._per_epoch)

    def turns(self, epoch: int) -> Iterator[Turn]:
        """One adversarial epoch. D's batches are spread evenly over G's."""
        pretrained = self.lengths[Stage.PRETRAIN_D] * self._per_epoch
        steps = range(epoch * self._g, (epoch + 1) * self._g)
        for start in range(0, self._g, self._turn):
            own = steps[start : start + self._turn]
            first, last = (pretrained + step * self._d // self._g for step in (own.start, own.stop))
            yield Turn(own, range(first, last))

    def steps_per_epoch(self, stage: Stage) -> int:
        """G's and D's together."""
        return {Stage.START: 0, Stage.ADVERSARIAL: self._g + self._d}.get(stage, self._per_epoch)
