"""The features that a dataset's folder already holds, by the digest of their photo."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from rlcap.data.store import Dataset
from rlcap.storage.folder import Folder

_TEMPORARY = "features-{}.partial"


class FeatureCache:
    """The rows of the finished dataset, and an append-only log of the photos encoded since.

    The log is a sequence of `.npy` records, so an interruption can corrupt only the last one.
    """

    def __init__(self, folder: Folder, encoder: str, earlier: Dataset | None) -> None:
        self._folder = Path(folder.workspace().path)
        self._log = self._temporary(hashlib.sha256(encoder.encode()).hexdigest()[:16])
        self._offsets = self._recover() if self._log.exists() else {}
        self._earlier = earlier
        self.added = 0
        digests = earlier.table["digest"].to_pylist() if earlier else []
        self._rows = {digest: row for row, digest in enumerate(digests)}

    def __contains__(self, digest: str) -> bool:
        return digest in self._rows or digest in self._offsets

    def add(self, digests: Sequence[str], vectors: np.ndarray, grids: np.ndarray) -> None:
        fields = [("digest", "S64"), ("vector", "f2", vectors.shape[1:])]
        layout = np.dtype([*fields, ("grid", "f2", grids.shape[1:])])
        with self._log.open("ab") as file:
            for digest, vector, grid in zip(digests, vectors, grids, strict=True):
                self._offsets[digest] = file.tell()
                np.save(file, np.array((digest, vector, grid), layout))
        self.added += len(digests)

    @contextmanager
    def stacked(self, digests: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The vectors [I, F] and the grids [I, N, C] of these photos, as memory maps."""
        paths = self._temporary("vectors"), self._temporary("grids")
        try:
            with paths[0].open("wb") as vectors, paths[1].open("wb") as grids:
                for vector, grid in map(self._features, digests):
                    vectors.write(vector.tobytes())
                    grids.write(grid.tobytes())
            yield (
                np.memmap(paths[0], np.float16, "r", shape=(len(digests), *vector.shape)),
                np.memmap(paths[1], np.float16, "r", shape=(len(digests), *grid.shape)),
            )
        finally:
            for path in paths:
                path.unlink(missing_ok=True)

    def clear(self) -> None:
        """Deletes the log, once the dataset holds its features."""
        for path in self._folder.glob(_TEMPORARY.format("*")):
            path.unlink()

    def _temporary(self, name: str) -> Path:
        return self._folder / _TEMPORARY.format(name)

    def _features(self, digest: str) -> tuple[np.ndarray, np.ndarray]:
        if self._earlier and digest in self._rows:
            row = self._rows[digest]
            return self._earlier.vectors[row], self._earlier.grids[row]
        with self._log.open("rb") as file:
            file.seek(self._offsets[digest])
            record = np.load(file)
        return record["vector"], record["grid"]

    def _recover(self) -> dict[str, int]:
        """The offset of each complete record. Truncates the log after the last one."""
        offsets, end = {}, 0
        with self._log.open("rb") as file, suppress(EOFError, ValueError):
            while True:
                offsets[np.load(file)["digest"].item().decode()] = end
                end = file.tell()
        os.truncate(self._log, end)
        return offsets
