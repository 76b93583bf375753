"""A run's human captions, encoded for each of their readers: G, D and the CIDEr-D reward."""

from functools import cached_property

import numpy as np

from rlcap.data.vocabulary import END, UNKNOWN, Vocabulary
from rlcap.metrics.cider import CiderReward
from rlcap.rl.corpus import Corpus
from rlcap.training.data import RunData
from rlcap.training.networks import Networks


class Corpora:
    def __init__(self, data: RunData, networks: Networks) -> None:
        self._data, self._dataset, self._networks = data, data.dataset, networks

    @cached_property
    def generator(self) -> Corpus:
        """The training captions in G's tokens."""
        networks, (_, _, image_offsets) = self._networks, self._dataset.training_tokens()
        size = len(networks.tokenizer)
        return Corpus.from_ids(networks.training_ids, image_offsets, size, networks.max_length)

    @cached_property
    def discriminator(self) -> Corpus:
        """The training captions in D's words."""
        return Corpus(*self._word_ids(), len(self._networks.vocabulary), self._networks.max_length)

    @cached_property
    def held_out(self) -> Corpus:
        """The validation captions in D's words. Images are numbered as in `validation_rows`."""
        references, networks = self._data.validation_references, self._networks
        return Corpus.from_text(references, networks.vocabulary, networks.max_length)

    @cached_property
    def all_words(self) -> Vocabulary:
        """D's vocabulary, followed by the training words that are too rare for it."""
        return self._networks.vocabulary.extended(self._dataset.words)

    @cached_property
    def cider(self) -> CiderReward:
        """It takes ids in `all_words`."""
        return CiderReward(*self._word_ids())

    def _word_ids(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dataset's `training_tokens`, renumbered by `all_words`."""
        ids = np.array([END, UNKNOWN, *map(self.all_words.ids.__getitem__, self._dataset.words)])
        tokens, caption_offsets, image_offsets = self._dataset.training_tokens()
        return ids[tokens], caption_offsets, image_offsets
