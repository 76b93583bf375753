"""Chooses the validation photos that a run's report shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.metrics.significance import compare

_PER_GROUP = 4
_RESAMPLES = 1000


def choose_gallery(
    scorer: Scorer, photos: Sequence[dict[str, Any]], before: Sequence[str], after: Sequence[str]
) -> dict[str, Any]:
    """The best, typical and worst photos by CIDEr, and the `gain` of `after` over `before`."""
    scores = metrics_of(scorer.measure(after).statistics)[:, METRICS.index("CIDEr")]
    order, each = np.argsort(-scores, kind="stable"), min(_PER_GROUP, max(1, len(scores) // 3))
    starts = {"best": 0, "typical": (len(order) - each) // 2, "worst": len(order) - each}
    gallery = {
        kind: [
            {**photos[i], "before": before[i], "after": after[i], "CIDEr": float(scores[i])}
            for i in order[start : start + each]
        ]
        for kind, start in starts.items()
    }
    return {"gallery": gallery, "gain": paired_test(scorer, after, before)}


def paired_test(scorer: Scorer, ours: Sequence[str], theirs: Sequence[str]) -> dict[str, Any]:
    return compare(scorer.measure(ours).statistics, scorer.measure(theirs).statistics, _RESAMPLES)
