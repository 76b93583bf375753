"""A caption's confidence: its expected rank by CIDEr, times how familiar its photo is.

At the end of a run, with the G, D and decoding options that the model is saved with:

    captions, signals = decoder.signals_stored(features, validation_rows)
    fit = fit_confidence(signals, each_photos_cider, validation_vectors, training_vectors)
"""

from typing import NamedTuple

import numpy as np
import safetensors.numpy

from rlcap.generators.familiarity import Familiarity, fit_familiarity, sigmoid

# The most validation photos that confidence is fitted on, for each kind of G.
LSTM_CONFIDENCE_IMAGES, VLM_CONFIDENCE_IMAGES = 2000, 128

# For the three signals of `Judge.signals`. They are typical of both generators on Flickr8k.
_PRIOR_CENTER = np.array([0.62, 0.3, 0.0])
_PRIOR_SCALE = np.array([0.1, 0.13, 1.0])
_PRIOR_WEIGHTS = np.array([0.25, 0.25, 0.12])
_PHOTOS_FOR_WEIGHTS, _PHOTOS_FOR_SCALE = 50, 5  # the prior counts as this many validation photos
_LEAST = 0.2  # of the prior's weights and scales, so that equal scores or signals still rank


class ConfidenceFit(NamedTuple):
    center: np.ndarray  # [3]
    scale: np.ndarray  # [3]
    weights: np.ndarray  # [3] on the standardised signals
    familiarity: Familiarity | None

    def __call__(self, signals: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Confidences [B, K] from signals [B, K, 3] and the photos' vectors [B, F].

        A caption with no signals at all has 0. A single missing signal counts as average.
        """
        rank = sigmoid(np.nan_to_num((signals - self.center) / self.scale) @ self.weights)
        rank[np.isnan(signals).all(axis=-1)] = 0
        return rank * self.familiarity(vectors)[:, None] if self.familiarity else rank

    def to_bytes(self) -> bytes:
        arrays = {"center": self.center, "scale": self.scale, "weights": self.weights}
        arrays |= self.familiarity._asdict() if self.familiarity else {}
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> ConfidenceFit:
        arrays = safetensors.numpy.load(content)
        own = [arrays.pop(name) for name in ("center", "scale", "weights")]
        familiarity = Familiarity(*(arrays[n] for n in Familiarity._fields)) if arrays else None
        return cls(own[0], own[1], own[2], familiarity)


PRIOR = ConfidenceFit(_PRIOR_CENTER, _PRIOR_SCALE, _PRIOR_WEIGHTS * [1, 1, 0], None)
"""For a model with no fit. D's match is left out, since its usual level differs between models."""


def fit_confidence(
    signals: np.ndarray,
    scores: np.ndarray,
    validation_vectors: np.ndarray,
    training_vectors: np.ndarray,
) -> ConfidenceFit:
    """From the validation photos' signals [I, 3], CIDEr [I] and vectors [I, F].

    It is a ridge regression on the scores' ranks, which shrinks towards the prior weights.
    `training_vectors` may be a memory map, of which a few thousand rows are read.
    """
    familiarity = fit_familiarity(training_vectors, validation_vectors)
    has_caption = ~np.isnan(signals).all(axis=1)
    signals, scores = signals[has_caption], np.asarray(scores)[has_caption]
    if not (count := len(scores)):
        return PRIOR._replace(familiarity=familiarity)
    known = ~np.isnan(signals).any(axis=0)
    signals = np.where(known, signals, _PRIOR_CENTER)
    center = signals.mean(axis=0)
    squares = np.square(signals - center).sum(axis=0) + _PHOTOS_FOR_SCALE * _PRIOR_SCALE**2
    scale = np.maximum(np.sqrt(squares / (count - 1 + _PHOTOS_FOR_SCALE)), _LEAST * _PRIOR_SCALE)
    inputs, ordered = (signals - center) / scale, np.sort(scores)
    ranks = (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")) / (2 * count)
    logits = 4 * (ranks - 0.5)  # the sigmoid's slope is a quarter
    weights = np.linalg.solve(
        inputs.T @ inputs + _PHOTOS_FOR_WEIGHTS * np.eye(len(center)),
        inputs.T @ logits + _PHOTOS_FOR_WEIGHTS * _PRIOR_WEIGHTS,
    )
    weights = np.maximum(weights, _LEAST * _PRIOR_WEIGHTS) * known
    return ConfidenceFit(center, scale, weights, familiarity)
