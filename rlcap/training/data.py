"""A run's view of its dataset: the training batches and the validation photos."""

from functools import cached_property

import numpy as np
import torch

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.metrics.scorer import Scorer
from rlcap.models.features import StoredFeatures
from rlcap.runtime.errors import UserError
from rlcap.training.batches import Batches

_EXAMPLES = 12
_LSTM_MIN_BATCHES, _VLM_MIN_BATCHES = 40, 75  # in an epoch, by default


class RunData:
    def __init__(self, config: Config) -> None:
        assert config.data.path, "the dataset is prepared before training starts"
        self._config, self.dataset = config, Dataset(config.data.path)
        batches = _VLM_MIN_BATCHES if config.generator.kind == "vlm" else _LSTM_MIN_BATCHES
        self.batch_size = config.batch_size or min(
            32, max(4, self.dataset.training_size // batches)
        )
        self.batches_per_pass = self.batches("likelihood").per_pass

    def batches(self, stage: str) -> Batches:
        """Each of `likelihood`, `policy` and `discriminator` has its own order."""
        return Batches(self.dataset.training_size, self.batch_size, self._config.seed, stage)

    def features(self, device: torch.device) -> StoredFeatures:
        return StoredFeatures(self.dataset.vectors, self.dataset.grids, device)

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """The same photos for every seed, so that runs can be compared."""
        rows = self.dataset.rows("val")
        if len(rows) < 2:
            raise UserError(f"{self.dataset.folder} has one validation photo, and CIDEr needs two.")
        return np.random.default_rng(0).permutation(rows)[: self._config.validation.images]

    @property
    def example_rows(self) -> np.ndarray:
        """The validation photos whose captions are kept from every epoch, for people to read."""
        return self.validation_rows[:_EXAMPLES]

    @cached_property
    def validation_references(self) -> list[list[str]]:
        return self.dataset.column("references", self.validation_rows)

    @cached_property
    def scorer(self) -> Scorer:
        """Scores one caption for each of `validation_rows`."""
        return Scorer(self.validation_references, self.dataset.unit)
