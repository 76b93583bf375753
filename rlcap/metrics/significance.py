"""Bootstrap confidence intervals and a paired test over images, with a fixed seed."""

from collections.abc import Callable

import numpy as np

from rlcap.metrics.scorer import METRICS, metrics_of

_PERCENTILES = (2.5, 97.5)
# More images than this are resampled in random groups. That bounds the time, and changes an
# interval's width by about 1%, which is less than the sampling error of 1,000 resamples.
_POOLS = 5_000
_TOLERANCE = 1e-12  # differences this close count as equal


def intervals(statistics: np.ndarray, resamples: int) -> dict[str, list[float]]:
    """The 95% percentile bootstrap interval of each metric, from statistics [I, S]."""
    return _percentiles(_bootstrap(statistics, resamples))


def compare(ours: np.ndarray, theirs: np.ndarray, resamples: int) -> dict[str, dict]:
    """For each metric: the baseline (`theirs`), the difference, its 95% interval and p-value.

    The interval draws the same images for both systems. The two-sided p-value is the share of
    random swaps of their captions that give at least as large a difference (a permutation test).
    """
    system_total, baseline_total = ours.sum(axis=0), theirs.sum(axis=0)
    baseline_scores = metrics_of(baseline_total)
    difference = metrics_of(system_total) - baseline_scores
    bounds = _percentiles(_bootstrap(ours, resamples) - _bootstrap(theirs, resamples))
    swapped = _weighted_sums(ours - theirs, resamples, lambda rng, n: rng.integers(2, size=n))
    shuffled = metrics_of(system_total - swapped) - metrics_of(baseline_total + swapped)
    as_extreme = (np.abs(shuffled) >= np.abs(difference) - _TOLERANCE).sum(axis=0)
    return {
        name: {
            "baseline": baseline_scores[column].item(),
            "difference": difference[column].item(),
            "interval": bounds[name],
            "p_value": (as_extreme[column].item() + 1) / (resamples + 1),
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
