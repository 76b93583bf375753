"""The run context: what every process of a run derives from the config."""

from functools import cached_property
from typing import Any, Self

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.generators.options import DecodingOptions
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder
from rlcap.runtime.errors import UserError
from rlcap.training.corpora import Corpora
from rlcap.training.data import RunData
from rlcap.training.networks import Networks
from rlcap.training.schedule import Schedule


class RunContext:
    """Each part is built on first use, so sending a context to another process sends little.

    `fingerprint` is the dataset's when the run began. No process trains on another version.
    """

    def __init__(self, config: Config, fingerprint: str | None = None) -> None:
        self.config, self._fingerprint = config, fingerprint
        # Built now, so that bad house rules are refused before any work.
        self._decoding = DecodingOptions(
            beam=config.validation.beam, **config.decoding.model_dump()
        )

    @cached_property
    def dataset(self) -> Dataset:
        assert self.config.data.path, "the dataset is prepared before training starts"
        dataset = Dataset(self.config.data.path)
        if self._fingerprint not in (None, dataset.fingerprint):
            raise UserError(
                f"{dataset.folder} was prepared again while this run used it. Restore it to resume "
                "the run, or start a new one."
            )
        dataset.rows("train")  # refuses a dataset that is only for evaluation
        return dataset

    def with_config(self, config: Config) -> RunContext:
        """A context for other settings, on the same version of the dataset."""
        return RunContext(config, self._fingerprint or self.dataset.fingerprint)

    @cached_property
    def data(self) -> RunData:
        return RunData(self.config, self.dataset, self.networks.inherited_record)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.config, self.data.batch_size, self.dataset.training_size)

    @cached_property
    def networks(self) -> Networks:
        return Networks(self.config, self.dataset)

    @cached_property
    def corpora(self) -> Corpora:
        return Corpora(self.data, self.networks)

    @cached_property
    def decoding(self) -> DecodingOptions:
        if self._decoding.method == "rerank" and self.dataset.embeddings is None:
            return self._decoding.updated(method="beam")
        return self._decoding

    @property
    def loads_image_text_model(self) -> bool:
        return self.uses_match or self.decoding.method == "rerank"

    @property
    def uses_match(self) -> bool:
        """Whether D's reward includes the match of the dataset's image-text model."""
        reward, rounds = self.config.reward, self.config.schedule.adversarial_epochs
        wanted = bool(rounds and reward.discriminator and reward.match)
        return wanted and self.dataset.embeddings is not None

    def checked(self) -> Self:
        """Raises a `UserError` now if the settings do not suit the dataset or `start_from`."""
        smallest = self.dataset.training_size // self.data.batches_per_pass
        if (learners := self.config.resources.learners) > smallest:
            raise UserError(
                f"{learners} learners cannot divide batches of {smallest} photos. "
                "Lower resources.learners, or raise batch_size."
            )
        self.networks.check()
        if self.loads_image_text_model:
            base_folder(BaseModelId.parse(str(self.dataset.image_text_model)))
        _ = self.data.validation_rows
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return RunContext, (self.config, self._fingerprint or self.dataset.fingerprint)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # RLlib copies its config several times, and the parts are never changed
