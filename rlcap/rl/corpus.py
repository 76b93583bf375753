"""The training captions as the models take them, and the order in which images are visited."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import END, UNKNOWN, Vocabulary
from rlcap.metrics.ragged import lengths_of, offsets_of
from rlcap.runtime.rng import fold_in, make_key


class HumanCaptions(NamedTuple):
    captions: Tensor  # [B, K, T]
    present: Tensor  # [B, K] False where an image has fewer captions, and repeats one

    def writable(self) -> "HumanCaptions":
        """Only those that G could have written. The unknown token gives the others away to D."""
        return self._replace(present=self.present & (self.captions != UNKNOWN).all(dim=2))


class Corpus:
    """Human captions encoded as G's own are: the words, then the end token if there is room.

    It is built from word ids end to end, where each caption starts in them, and each image's first
    caption. Ids past the vocabulary become the unknown token.
    """

    def __init__(
        self,
        tokens: np.ndarray,
        caption_offsets: np.ndarray,
        image_offsets: np.ndarray,
        vocabulary_size: int,
        max_length: int,
    ) -> None:
        lengths = np.diff(caption_offsets)
        self.cut = int((lengths > max_length).sum())
        captions = np.full((len(lengths), max_length), END, np.int32)
        rows, positions = np.nonzero(np.arange(max_length) < lengths[:, None])
        words = tokens[caption_offsets[rows] + positions]
        captions[rows, positions] = np.where(words < vocabulary_size, words, UNKNOWN)
        self._captions = torch.from_numpy(captions)
        self._offsets = torch.tensor(image_offsets).long()
        self._sizes = self._offsets.diff()

    @classmethod
    def from_text(
        cls, images: Sequence[Sequence[str]], vocabulary: Vocabulary, max_length: int
    ) -> "Corpus":
        captions = tokenize(list(chain.from_iterable(images)), vocabulary.unit)
        ids = {word: index for index, word in enumerate(vocabulary.words)}
        tokens = np.array([ids.get(word, UNKNOWN) for word in chain.from_iterable(captions)], int)
        starts, firsts = (offsets_of(lengths_of(groups)) for groups in (captions, images))
        return cls(tokens, starts, firsts, len(ids), max_length)

    def every(self, images: Tensor) -> HumanCaptions:
        first, ranks = self._offsets[images, None], torch.arange(int(self._sizes[images].max()))
        sizes = self._sizes[images, None]
        return HumanCaptions(self._captions[first + ranks % sizes].long(), ranks < sizes)

    def one_each(self, images: Tensor, key: int) -> HumanCaptions:
        """One caption for each image, which `key` picks."""
        rows = self._offsets[images] + fold_in(key, images) % self._sizes[images]
        return HumanCaptions(self._captions[rows, None].long(), torch.ones(len(rows), 1).bool())


class Batches:
    """An endless series of batches of training images: shuffled passes, one after another."""

    def __init__(self, images: int, batch_size: int, *names: object) -> None:
        self.per_pass = math.ceil(images / batch_size)
        self._images, self._names = images, names
        self._pass, self._batches = -1, list[np.ndarray]()

    def __getitem__(self, step: int) -> np.ndarray:
        number, index = divmod(step, self.per_pass)
        if number != self._pass:
            order = np.random.default_rng(make_key(*self._names, number)).permutation(self._images)
            self._pass, self._batches = number, np.array_split(order, self.per_pass)
        return self._batches[index]

    def key(self, step: int) -> int:
        """The key of whatever is random in the work on one batch."""
        return make_key(*self._names, "step", step)
