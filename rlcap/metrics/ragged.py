"""Rows of different lengths, stored end to end so that numpy works on all of them at once."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Row r is `values[offsets[r]:offsets[r + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        return cls(values, offsets_of(lengths))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> Self:
        lengths = self.lengths[rows]
        return self.from_lengths(self.values[ranges(self.offsets[rows], lengths)], lengths)


def lengths_of(rows: Iterable[Sized]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int64)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 0, 1] -> [0, 2, 2, 3]"""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def row_indices(lengths: np.ndarray) -> np.ndarray:
    """The row of each value: [2, 0, 1] -> [0, 0, 2]."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)[:-1]
    shifts = (starts - offsets).repeat(lengths)
    return shifts + np.arange(len(shifts))
