"""How like the training photos a photo is, by the direction of its encoder's vector.

Validation holds no blank or unrelated photos, so no regression on it could learn to distrust them.
"""

from typing import NamedTuple

import numpy as np

_MIN_PHOTOS, _MAX_PHOTOS = 12, 2000  # of the training set
# With many photos to a component, no photo's own vector can be rebuilt from the model.
_PHOTOS_PER_COMPONENT, _MAX_COMPONENTS = 8, 64
_HELD_OUT = 50  # photos that measure the usual distance. Training photos make up for a shortfall.
_PRIOR_SPREAD, _PHOTOS_FOR_SPREAD = 0.25, 3
_NORMAL_DECILE = 1.28  # standard deviations from the median to the 90th percentile
_HALF_AT, _SOFTNESS = 3.0, 0.35  # in standard deviations above the usual distance


class Familiarity(NamedTuple):
    mean: np.ndarray  # [F] of the training photos' unit vectors
    components: np.ndarray  # [P, F] their principal components
    usual: np.ndarray  # [2] the median and the spread of held-out photos' distances

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """[B] near 1 for photos like the training set's, and near 0 for others."""
        median, spread = self.usual
        deviations = (_distances(vectors, self.mean, self.components) - median) / spread
        return sigmoid((_HALF_AT - deviations) / _SOFTNESS)


def fit_familiarity(training: np.ndarray, validation: np.ndarray) -> Familiarity | None:
    """From the photos' vectors [I, F]. None if there are too few to say what is usual."""
    if len(training) < _MIN_PHOTOS:
        return None
    rows = np.random.default_rng(0).permutation(len(training))[:_MAX_PHOTOS]
    spare = min(max(0, _HELD_OUT - len(validation)), len(rows) // 3)
    spared, fitted = training[rows[:spare]], training[rows[spare:]]
    held_out, directions = np.vstack([validation, spared]), _unit(fitted)
    mean = directions.mean(axis=0)
    count = min(len(directions) // _PHOTOS_PER_COMPONENT, _MAX_COMPONENTS, len(mean) // 4)
    components = np.linalg.svd(directions - mean, full_matrices=False).Vh[:count]
    median, decile = np.quantile(_distances(held_out, mean, components), [0.5, 0.9])
    squares = len(held_out) * ((decile - median) / _NORMAL_DECILE) ** 2
    squares += _PHOTOS_FOR_SPREAD * _PRIOR_SPREAD**2
    spread = np.sqrt(squares / (len(held_out) + _PHOTOS_FOR_SPREAD))
    return Familiarity(mean, components, np.array([median, spread]))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def _distances(vectors: np.ndarray, mean: np.ndarray, components: np.ndarray) -> np.ndarray:
    """The log of the squared distance from the components' span, which is about normal."""
    offsets = _unit(vectors) - mean
    residuals = offsets - offsets @ components.T @ components
    return np.log(np.square(residuals).sum(axis=1) + 1e-6)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Without this, a blank photo's short vector would lie among the training photos'."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
