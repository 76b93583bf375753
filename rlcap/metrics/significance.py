"""Confidence intervals and paired tests over images. Resampling uses a fixed seed."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from rlcap.metrics.scorer import METRICS, metrics_of

_PERCENTILES = (2.5, 97.5)
_ERROR_RATE = 0.05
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


def paired_differences(ours: np.ndarray, theirs: np.ndarray) -> dict[str, dict[str, float]]:
    """For each metric: the baseline (`theirs`), the difference and its standard error.

    The error is the difference's standard deviation under random swaps of the two systems'
    captions. It is added up from each single swap, which is exact for a mean and close for BLEU.
    """
    system_total, baseline_total = ours.sum(axis=0), theirs.sum(axis=0)
    baseline = metrics_of(baseline_total)
    difference, swap = metrics_of(system_total) - baseline, ours - theirs
    after_a_swap = metrics_of(system_total - swap) - metrics_of(baseline_total + swap)
    errors = np.linalg.norm(after_a_swap - difference, axis=0) / 2
    rows = np.column_stack([baseline, difference, errors]).tolist()
    return {name: _paired(*row) for name, row in zip(METRICS, rows, strict=True)}


def paired_means(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, float]:
    """As `paired_differences`, for the mean of one value for each image."""
    gaps = np.subtract(ours, theirs)
    return _paired(np.mean(theirs), gaps.mean(), np.linalg.norm(gaps) / len(gaps))


def _paired(baseline: Any, difference: Any, error: Any) -> dict[str, float]:
    values = {"baseline": baseline, "difference": difference, "standard_error": error}
    return {name: float(value) for name, value in values.items()}


def after_choosing(
    test: dict[str, Any], candidates: int, *, both_chosen: bool = False
) -> dict[str, Any]:
    """Adds a 95% interval and a p-value to a paired difference whose system was chosen, on the
    same images, as the best of `candidates`. With `both_chosen`, the baseline is one of them too.

    Bonferroni's correction makes them hold for all the comparisons that could have been picked.
    """
    candidates = max(candidates, 1 + both_chosen)
    comparisons = math.comb(candidates, 2) if both_chosen else candidates
    difference, error = test["difference"], test["standard_error"]
    margin = -NormalDist().inv_cdf(_ERROR_RATE / 2 / comparisons) * error
    both_tails = math.erfc(abs(difference) / max(error, _TOLERANCE) / math.sqrt(2))
    return test | {
        "candidates": candidates,
        "interval": [difference - margin, difference + margin],
        "p_value": min(1.0, comparisons * both_tails),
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
