"""The features that a dataset's folder already holds, by the digest of their photo."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from rlcap.data.store import Dataset, image_embeddings
from rlcap.storage.folder import Folder

_TEMPORARY = "features-{}.partial"


class FeatureCache:
    """The rows of the finished dataset, and an append-only log of the photos encoded since.

    The log is a sequence of `.npy` records, so an interruption can corrupt only the last one.
    """

    def __init__(self, folder: Folder, encoder: str, earlier: Dataset | None) -> None:
        self._folder = Path(folder.workspace().path)
        self._name = hashlib.sha256(encoder.encode()).hexdigest()[:16]
        self._log = self._temporary(self._name)
        self._offsets = self._recover() if self._log.exists() else {}
        self._stored = self._columns(earlier) if earlier else ()
        self.added = 0
        digests = earlier.table["digest"].to_pylist() if earlier and self._stored else []
        self._rows = {digest: row for row, digest in enumerate(digests)}

    def _columns(self, dataset: Dataset) -> tuple[np.ndarray, ...]:
        """What is kept of each photo, from a finished dataset."""
        return dataset.vectors, dataset.grids

    def _kept(self, vectors: np.ndarray, grids: np.ndarray) -> tuple[np.ndarray, ...]:
        """The same, from an encoder's output."""
        return vectors, grids

    def __contains__(self, digest: str) -> bool:
        return digest in self._rows or digest in self._offsets

    def add(self, digests: Sequence[str], vectors: np.ndarray, grids: np.ndarray) -> None:
        columns = self._kept(vectors, grids)
        layout = np.dtype([("digest", "S64"), *(("", "f2", each.shape[1:]) for each in columns)])
        with self._log.open("ab") as file:
            for record in zip(digests, *columns, strict=True):
                self._offsets[record[0]] = file.tell()
                np.save(file, np.array(record, layout))
        self.added += len(digests)

    @contextmanager
    def stacked(self, digests: Sequence[str]) -> Iterator[list[np.ndarray]]:
        """These photos' columns as memory maps: the vectors [I, F] and the grids [I, N, C]."""
        shapes = [(len(digests), *each.shape) for each in self._features(digests[0])]
        paths = [self._temporary(f"{self._name}-{index}") for index in range(len(shapes))]
        try:
            with ExitStack() as stack:
                files = [stack.enter_context(path.open("wb")) for path in paths]
                for row in map(self._features, digests):
                    for file, values in zip(files, row, strict=True):
                        file.write(values.tobytes())
            yield [
                np.memmap(path, np.float16, "r", shape=shape)
                for path, shape in zip(paths, shapes, strict=True)
            ]
        finally:
            for path in paths:
                path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Deletes the folder's logs, once the dataset holds their features."""
        for path in self._folder.glob(_TEMPORARY.format("*")):
            path.unlink()

    def _temporary(self, name: str) -> Path:
        return self._folder / _TEMPORARY.format(name)

    def _features(self, digest: str) -> list[np.ndarray]:
        if digest in self._rows:
            return [column[self._rows[digest]] for column in self._stored]
        with self._log.open("rb") as file:
            file.seek(self._offsets[digest])
            record = np.load(file)
        return [record[name] for name in record.dtype.names[1:]]

    def _recover(self) -> dict[str, int]:
        """The offset of each complete record. Truncates the log after the last one."""
        offsets, end = {}, 0
        with self._log.open("rb") as file, suppress(EOFError, ValueError):
            while True:
                offsets[np.load(file)["digest"].item().decode()] = end
                end = file.tell()
        os.truncate(self._log, end)
        return offsets


class EmbeddingCache(FeatureCache):
    """For an image-text model beside the dataset's encoder. Its one column is the embedding."""

    def _columns(self, dataset: Dataset) -> tuple[np.ndarray, ...]:
        return () if dataset.embeddings is None else (dataset.embeddings,)

    def _kept(self, vectors: np.ndarray, grids: np.ndarray) -> tuple[np.ndarray, ...]:
        return (image_embeddings(vectors),)
