"""The training captions as the models take them, and the order in which images are visited."""

import math

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.models.chance import key_of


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
        self._captions, self._offsets = (
            torch.from_numpy(captions),
            torch.tensor(image_offsets).long(),
        )

    def every(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """All captions of some images: each one's place in `images` [R], and its tokens [R, T]."""
        first = self._offsets[images]
        owners = torch.repeat_interleave(self._offsets[images + 1] - first)
        ranks = torch.arange(len(owners)) - torch.searchsorted(owners, owners)
        return owners, self._captions[first[owners] + ranks].long()

    def one_each(self, images: Tensor, writable: bool = False) -> tuple[Tensor, Tensor]:
        """Like `every`, with one random caption an image.

        With `writable`, only captions that G could have written, which leaves out an image that
        has none. The unknown token would give the others away to D.
        """
        owners, captions = self.every(images)
        order = torch.randperm(len(owners))
        if writable:
            order = order[(captions[order] != UNKNOWN).all(dim=1)]
        order = order[owners[order].argsort(stable=True)]
        chosen = order[torch.searchsorted(owners[order], owners[order].unique())]
        return owners[chosen], captions[chosen]


class Batches:
    """An endless series of batches of training images: shuffled epochs, one after another."""

    def __init__(self, images: int, batch_size: int, *names: object) -> None:
        self.per_epoch = math.ceil(images / batch_size)
        self._images, self._names = images, names
        self._epoch, self._batches = -1, list[np.ndarray]()

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = np.random.default_rng(key_of(*self._names, epoch)).permutation(self._images)
            self._epoch, self._batches = epoch, np.array_split(order, self.per_epoch)
        return self._batches[index]

    def key(self, step: int) -> int:
        """The key of whatever is random in the work on one batch."""
        return key_of(*self._names, "step", step)
