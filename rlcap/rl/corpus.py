"""Human captions as token ids, grouped by image."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.generators.interface import Tokenizer
from rlcap.metrics.ragged import lengths_of, offsets_of
from rlcap.runtime.rng import fold_in


class HumanCaptions(NamedTuple):
    captions: Tensor  # [B, K, T]
    mask: Tensor  # [B, K] False on the repeats that pad an image with fewer than K captions

    def without_unknown_words(self) -> HumanCaptions:
        """Masks the captions that have the unknown token."""
        return self._replace(mask=self.mask & (self.captions != UNKNOWN).all(dim=2))


class Corpus:
    """Each caption has the form of a sampled one: its tokens, then the end token if it fits.

    `tokens` holds all captions end to end. `caption_offsets` says where each caption starts in it,
    and `image_offsets` where each image starts among the captions. Ids of `vocabulary_size` and
    above become the unknown token.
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
        self.truncated = int((lengths > max_length).sum())
        self.mean_length = float(np.minimum(lengths + 1, max_length).mean())
        self.captions_per_image = float(np.diff(image_offsets).mean())
        captions = np.full((len(lengths), max_length), END, np.int32)
        rows, positions = np.nonzero(np.arange(max_length) < lengths[:, None])
        ids = tokens[caption_offsets[rows] + positions]
        captions[rows, positions] = np.where(ids < vocabulary_size, ids, UNKNOWN)
        self._captions = torch.from_numpy(captions)
        self._offsets = torch.tensor(image_offsets).long()
        self._sizes = self._offsets.diff()

    @classmethod
    def from_text(
        cls, images: Sequence[Sequence[str]], tokenizer: Tokenizer, max_length: int
    ) -> Corpus:
        """`images[i]` holds the captions of image i."""
        captions = tokenizer.encode(list(chain.from_iterable(images)))
        return cls.from_ids(captions, offsets_of(lengths_of(images)), len(tokenizer), max_length)

    @classmethod
    def from_ids(
        cls,
        captions: Sequence[Sequence[int]],
        image_offsets: np.ndarray,
        size: int,
        max_length: int,
    ) -> Corpus:
        tokens = np.fromiter(chain.from_iterable(captions), np.int64)
        return cls(tokens, offsets_of(lengths_of(captions)), image_offsets, size, max_length)

    def all_captions(self, images: Tensor) -> HumanCaptions:
        first, ranks = self._offsets[images, None], torch.arange(int(self._sizes[images].max()))
        sizes = self._sizes[images, None]
        return HumanCaptions(self._captions[first + ranks % sizes].long(), ranks < sizes)

    def random_caption(self, images: Tensor, key: int) -> HumanCaptions:
        """One caption of each image, chosen by `key`."""
        rows = self._offsets[images] + fold_in(key, images) % self._sizes[images]
        return HumanCaptions(self._captions[rows, None].long(), torch.ones(len(rows), 1).bool())
