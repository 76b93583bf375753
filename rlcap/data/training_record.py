"""Which photos and captions a model and its ancestors were trained on, without their content."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from rlcap.data.near_copies import SIGNATURE_BYTES, find_copies
from rlcap.data.store import Dataset
from rlcap.data.tokenizer import tokenize


class TrainingRecord(NamedTuple):
    files: np.ndarray
    """64-bit hashes of the photos' files."""
    signatures: np.ndarray
    """[I, SIGNATURE_BYTES], which also find resized and re-saved copies. Old datasets have none."""
    captions: np.ndarray
    """64-bit hashes of the captions, ignoring case, punctuation and spaces."""
    complete: bool = True
    """False if the model or an ancestor was trained before there were records."""

    @classmethod
    def empty(cls, complete: bool = True) -> TrainingRecord:
        hashes = np.zeros(0, np.uint64)
        return cls(hashes, np.zeros((0, SIGNATURE_BYTES), np.uint8), hashes, complete)

    def with_training_on(self, dataset: Dataset) -> TrainingRecord:
        rows = np.concatenate([dataset.rows("train"), dataset.uncaptioned_rows])
        return TrainingRecord(
            np.union1d(self.files, file_hashes(dataset, rows)),
            np.unique(np.vstack([self.signatures, dataset.signatures(rows)]), axis=0),
            np.union1d(self.captions, _caption_hashes(dataset.training_captions())),
            self.complete,
        )

    def has_photos(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """For each row, whether the model was trained on that photo or on a copy of it."""
        found = np.isin(file_hashes(dataset, rows), self.files)
        if len(signatures := dataset.signatures(rows)):
            found |= find_copies(signatures, self.signatures)
        return found

    def caveat(self, dataset: Dataset) -> str | None:
        """What `has_photos` cannot tell for this dataset, as a message."""
        if not self.complete:
            return (
                "This model, or one that it started from, has no record of its training photos. "
                "Whether any scored photo is among them could not be checked."
            )
        if len(self.files) and not (dataset.has_signatures and len(self.signatures)):
            return (
                "Resized or re-saved copies of the training photos could not be checked for, since "
                "a dataset is from an older rlcap. Running `rlcap prepare` again updates it."
            )
        return None

    def novel_share(self, captions: Sequence[str]) -> float:
        return float(np.isin(_caption_hashes(captions), self.captions, invert=True).mean())

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._asdict() | {"complete": np.array([self.complete])})

    @classmethod
    def from_bytes(cls, content: bytes) -> TrainingRecord:
        arrays = safetensors.numpy.load(content)
        complete = bool(arrays["complete"][0])
        return cls(arrays["files"], arrays["signatures"], arrays["captions"], complete)


def file_hashes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return _hashes(dataset.column("digest", rows))


def _caption_hashes(captions: Sequence[str]) -> np.ndarray:
    return _hashes(map("".join, tokenize(captions, "character")))


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(t.encode()).digest()[:8] for t in texts), "<u8")
