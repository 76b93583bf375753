"""Tells a gain from noise by resampling images. Seeded: the same input, the same figures."""

from collections.abc import Callable

import numpy as np

from rlcap.metrics.scorer import METRICS, metrics_of

_PERCENTILES = (2.5, 97.5)
# More images than this are resampled in random pools. That bounds the time, and moves an
# interval's width by about 1%, which is less than the chance in 1,000 resamples does.
_POOLS = 5_000
_ROUNDING = 1e-12  # a shuffled gap that equals the real one but for rounding counts as equal


def intervals(statistics: np.ndarray, resamples: int) -> dict[str, list[float]]:
    """The 95% percentile bootstrap interval of each metric, from statistics [I, S]."""
    return _percentiles(_bootstrap(statistics, resamples))


def compare(ours: np.ndarray, theirs: np.ndarray, resamples: int) -> dict[str, dict]:
    """For each metric: their score, our gain, its 95% interval and its two-sided p-value.

    The interval draws the same images for both systems. The p-value is the share of random swaps
    of the two systems' captions that give a gap at least as wide (approximate randomisation).
    """
    our_total, their_total = ours.sum(axis=0), theirs.sum(axis=0)
    baseline = metrics_of(their_total)
    gain = metrics_of(our_total) - baseline
    bounds = _percentiles(_bootstrap(ours, resamples) - _bootstrap(theirs, resamples))
    moved = _weighted_sums(ours - theirs, resamples, lambda rng, n: rng.integers(2, size=n))
    shuffled = metrics_of(our_total - moved) - metrics_of(their_total + moved)
    as_wide = (np.abs(shuffled) >= np.abs(gain) - _ROUNDING).sum(axis=0)
    return {
        name: {
            "baseline": baseline[column].item(),
            "difference": gain[column].item(),
            "interval": bounds[name],
            "p_value": (as_wide[column].item() + 1) / (resamples + 1),
        }
        for column, name in enumerate(METRICS)
    }


def _bootstrap(statistics: np.ndarray, resamples: int) -> np.ndarray:
    def times_drawn(rng: np.random.Generator, images: int) -> np.ndarray:
        return np.bincount(rng.integers(images, size=images), minlength=images)

    return metrics_of(_weighted_sums(statistics, resamples, times_drawn))


def _weighted_sums(
    statistics: np.ndarray, resamples: int, draw: Callable[[np.random.Generator, int], np.ndarray]
) -> np.ndarray:
    """[resamples, S] sums over images, each under new weights from `draw(rng, count)`."""
    rng = np.random.default_rng(0)
    pools = min(len(statistics), _POOLS)
    shuffled = rng.permutation(statistics)
    pooled = np.add.reduceat(shuffled, np.arange(pools) * len(statistics) // pools)
    return np.array([draw(rng, pools).astype(float) @ pooled for _ in range(resamples)])


def _percentiles(samples: np.ndarray) -> dict[str, list[float]]:
    bounds = np.percentile(samples, _PERCENTILES, axis=0).T.tolist()
    return dict(zip(METRICS, bounds, strict=True))
