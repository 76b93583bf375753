"""A run's view of its dataset: the training batches and the validation photos."""

import math
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.data.training_record import TrainingRecord, file_hashes
from rlcap.metrics.scorer import Scorer
from rlcap.models.features import StoredFeatures
from rlcap.runtime.errors import UserError
from rlcap.training.batches import Batches, MixedBatches

_EXAMPLES = 12
_NEIGHBOURS_AT_ONCE = 4096
_LSTM_MIN_BATCHES, _VLM_MIN_BATCHES = 40, 75  # in an epoch, by default


class RunData:
    def __init__(self, config: Config, dataset: Dataset, inherited: TrainingRecord) -> None:
        """`inherited` says what the model in `start_from` was trained on."""
        self._config, self.dataset, self._inherited = config, dataset, inherited
        batches = _VLM_MIN_BATCHES if config.generator.kind == "vlm" else _LSTM_MIN_BATCHES
        self.batch_size = config.batch_size or min(
            32, max(4, self.dataset.training_size // batches)
        )
        self.batches_per_pass = self.batches("likelihood").per_pass

    def batches(self, stage: str) -> Batches:
        """Each of `likelihood`, `policy` and `discriminator` has its own order."""
        sizes, names = (self.dataset.training_size, self.batch_size), (self._config.seed, stage)
        if stage == "policy" and (count := self.uncaptioned_per_batch):
            return MixedBatches(*sizes, self.dataset.uncaptioned_rows, count, *names)
        return Batches(*sizes, *names)

    @property
    def uncaptioned_per_batch(self) -> int:
        """No more than it takes to visit each of them once in a pass over the captioned images."""
        wanted = math.ceil(self._config.policy.uncaptioned_ratio * self.batch_size)
        return min(wanted, math.ceil(len(self.dataset.uncaptioned_rows) / self.batches_per_pass))

    def features(self, device: torch.device) -> StoredFeatures:
        return StoredFeatures(self.dataset.vectors, self.dataset.grids, device)

    @cached_property
    def seen_in_validation(self) -> np.ndarray:
        """For each photo of the val split, whether it is left out since the model trains on it."""
        dataset, rows = self.dataset, self.dataset.rows("val")
        if not self._config.validation.unseen_only:
            return np.zeros(len(rows), bool)
        # `prepare` keeps copies out of training, but a dataset from an older rlcap may have some.
        training = file_hashes(dataset, dataset.rows("train"))
        in_training = np.isin(file_hashes(dataset, rows), training)
        return in_training | self._inherited.has_photos(dataset, rows)

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """The same photos for every seed, so that runs can be compared."""
        rows = self.dataset.rows("val")[~self.seen_in_validation]
        if len(rows) < 2:
            raise UserError(
                f"{self.dataset.folder} has {len(rows)} validation photos that the model has not "
                "been trained on, and CIDEr needs two. Add photos to the val split."
            )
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

    @cached_property
    def human_figures(self) -> dict[str, float]:
        """The length, vocabulary and variety of one human caption for each validation photo."""
        scores = self.scorer.score([texts[0] for texts in self.validation_references])
        return {f"val/{name}": value for name, value in scores.items()}

    def nearest_training_captions(self) -> list[str]:
        """For each validation photo, a caption of the training photo whose vector is nearest."""
        dataset = self.dataset
        mean, scale = (np.array(dataset.moments[f"vector_{x}"], "f4") for x in ("mean", "scale"))

        def directions(vectors: np.ndarray) -> torch.Tensor:
            return F.normalize(torch.from_numpy((vectors - mean) / scale))

        queries, training = directions(dataset.vectors[self.validation_rows]), dataset.training_size
        cosines, nearest = torch.full((len(queries),), -2.0), torch.zeros(len(queries)).long()
        for start in range(0, training, _NEIGHBOURS_AT_ONCE):
            block = dataset.vectors[start : min(start + _NEIGHBOURS_AT_ONCE, training)]
            values, rows = (queries @ directions(block).T).max(dim=1)
            nearest, cosines = (
                nearest.where(cosines >= values, start + rows),
                cosines.maximum(values),
            )
        return [texts[0] for texts in dataset.column("references", nearest.numpy())]
