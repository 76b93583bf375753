"""Scores captions against references that are tokenized and indexed once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from rlcap.data.tokenizer import Unit, tokenize
from rlcap.metrics.bleu import bleu, bleu_counts
from rlcap.metrics.cider import Cider
from rlcap.metrics.diversity import diversity
from rlcap.metrics.ngrams import NgramIndex
from rlcap.metrics.ragged import Ragged, lengths_of, offsets_of
from rlcap.metrics.rouge import rouge_l
from rlcap.runtime.errors import UserError

METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr")

logger = logging.getLogger(__name__)


def metrics_of(totals: np.ndarray) -> np.ndarray:
    """[..., S] statistics of one image, or summed over many -> [..., 6] values of `METRICS`."""
    counts, sums, images = np.split(totals, [-3, -1], axis=-1)
    return np.concatenate([bleu(counts), sums / images], axis=-1)


@dataclass(frozen=True)
class Measurement:
    statistics: np.ndarray  # [I, S]: BLEU's counts, ROUGE-L, CIDEr, and 1 to count the images
    diversity: dict[str, float]

    def summary(self) -> dict[str, float]:
        values = metrics_of(self.statistics.sum(axis=0)).tolist()
        return dict(zip(METRICS, values, strict=True)) | self.diversity


class Scorer:
    """`references[i]` holds the captions of image i. `training_captions` adds `novel`."""

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        unit: Unit = "word",
        training_captions: Sequence[str] | None = None,
    ) -> None:
        _check_references(references)
        self._unit = unit
        self._references = tokenize(list(chain.from_iterable(references)), unit)
        vocabulary = _growing({})
        image_offsets = offsets_of(lengths_of(references))
        self._index = NgramIndex(_encode(self._references, vocabulary), image_offsets)
        self._vocabulary = dict(vocabulary)
        self._cider = Cider(self._index)
        self._training = None
        if training_captions is not None:
            self._training = set(map(" ".join, tokenize(training_captions, unit)))

    def score(self, captions: Sequence[str]) -> dict[str, float]:
        """The metrics and the diversity figures of one caption for each image, in order."""
        return self.measure(captions).summary()

    def measure(self, captions: Sequence[str]) -> Measurement:
        images = np.arange(len(self._index.sizes))
        if len(captions) != len(images):
            raise UserError(
                f"Got {len(captions)} captions for {len(images)} images. Give one per image."
            )
        tokens = tokenize(captions, self._unit)
        words = _encode(tokens, _growing(self._vocabulary))
        overlaps = self._index.overlaps(images, words)
        statistics = [
            bleu_counts(self._index, words.lengths, overlaps),
            rouge_l(tokens, self._references, self._index.image_offsets),
            self._cider(images, words.lengths, overlaps),
            np.ones(len(images)),
        ]
        return Measurement(np.column_stack(statistics), diversity(tokens, self._training))


def _check_references(references: Sequence[Sequence[str]]) -> None:
    """Every image needs a reference, and CIDEr needs more than one image."""
    sizes = lengths_of(references)
    if not len(sizes):
        raise UserError("There are no images to score. Choose a split that has some.")
    if not sizes.all():
        raise UserError(f"The image at position {sizes.argmin()} has no reference. Add one.")
    if len(sizes) == 1:
        logger.warning(
            "CIDEr over a single image is always 0: it gives no weight to an n-gram that "
            "every image has. Score the whole split at once, and ask for per-image scores."
        )


def _growing(vocabulary: dict[str, int]) -> defaultdict[str, int]:
    """A copy of `vocabulary` that gives each new token the next id."""
    return defaultdict(count(len(vocabulary)).__next__, vocabulary)


def _encode(captions: list[list[str]], vocabulary: defaultdict[str, int]) -> Ragged:
    """The captions as token ids. A token that is not in `vocabulary` is added to it."""
    ids = np.fromiter(map(vocabulary.__getitem__, chain.from_iterable(captions)), np.int64)
    return Ragged.from_lengths(ids, lengths_of(captions))
