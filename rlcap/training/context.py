"""The run context: what every process of a run derives from the config."""

from functools import cached_property
from typing import Any, Self

from rlcap.config.settings import Config
from rlcap.generators.options import DecodingOptions
from rlcap.runtime.errors import UserError
from rlcap.training.corpora import Corpora
from rlcap.training.data import RunData
from rlcap.training.networks import Networks
from rlcap.training.schedule import Schedule


class RunContext:
    """Each part is built on first use. Only the config is sent to another process."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.decoding = DecodingOptions(beam=config.validation.beam, **config.decoding.model_dump())

    @cached_property
    def data(self) -> RunData:
        return RunData(self.config)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.config, self.data.batch_size, self.data.dataset.training_size)

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.config, self.data.dataset)

    @cached_property
    def corpora(self) -> Corpora:
        return Corpora(self.data, self.networks)

    def checked(self) -> Self:
        """Raises a `UserError` now if the settings do not suit the dataset or `start_from`."""
        smallest = self.data.dataset.training_size // self.data.batches_per_pass
        if (learners := self.config.resources.learners) > smallest:
            raise UserError(
                f"{learners} learners cannot divide batches of {smallest} photos. "
                "Lower resources.learners, or raise batch_size."
            )
        self.networks.check()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return RunContext, (self.config,)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # RLlib copies its config several times, and the parts are never changed
