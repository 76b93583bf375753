"""Chooses the validation photos that a run's report shows, and tests the run's gain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.metrics.significance import after_choosing, paired_differences, paired_means

OBJECTIVE = "objective"
"""The metric of a run with a user's reward function: `validation.metric` plus that function."""

_PER_GROUP = 4


def choose_gallery(
    scorer: Scorer,
    photos: Sequence[dict[str, Any]],
    before: Sequence[str],
    after: Sequence[str],
    candidates: int = 1,
    objective: tuple[Sequence[float], Sequence[float]] | None = None,
) -> dict[str, Any]:
    """The best, typical and worst photos by CIDEr, and the `gain` of `after` over `before`.

    `after` is the best of `candidates` epochs on these photos. With a user's reward function,
    `objective` has each photo's value of the objective, before and after.
    """
    ours, theirs = scorer.measure(after).statistics, scorer.measure(before).statistics
    scores = metrics_of(ours)[:, METRICS.index("CIDEr")]
    order, each = np.argsort(-scores, kind="stable"), min(_PER_GROUP, max(1, len(scores) // 3))
    starts = {"best": 0, "typical": (len(order) - each) // 2, "worst": len(order) - each}
    gallery = {
        kind: [
            {**photos[i], "before": before[i], "after": after[i], "CIDEr": float(scores[i])}
            for i in order[start : start + each]
        ]
        for kind, start in starts.items()
    }
    tests = paired_differences(ours, theirs)
    if objective is not None:
        tests[OBJECTIVE] = paired_means(objective[1], objective[0])
    gain = {name: after_choosing(test, candidates) for name, test in tests.items()}
    return {"gallery": gallery, "gain": gain}
