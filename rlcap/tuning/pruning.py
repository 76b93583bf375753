"""The rule that stops a trial early: even a hopeful forecast leaves it behind the leader.

It depends only on the trials' learning curves as they are now, so it can be asked again at any
time, such as after the leader has failed.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, linear_regression
from typing import Any, NamedTuple

from rlcap.training.schedule import Stage

_GRACE = 1 / 3  # the share of its rounds that every trial gets
_MARGIN = 2  # standard errors, added to a trial's pace and to its score
_MEAN_BEND = math.sqrt(12 / math.pi)  # the mean size of a second difference of unit noise


class Curve(NamedTuple):
    scores: list[float]
    """The pre-trained G's score, and then the score after each round so far."""
    best: float | None
    """The best score of an epoch that can be chosen."""

    @classmethod
    def of(cls, history: Sequence[Mapping[str, Any]], metric: str) -> Curve:
        name = f"val/{metric}"
        validated = [record for record in history if name in record]
        before = [record[name] for record in validated if record["stage"] != Stage.ADVERSARIAL]
        rounds = [record[name] for record in validated if record["stage"] == Stage.ADVERSARIAL]
        best = max((each[name] for each in validated if not each.get("collapsed")), default=None)
        return cls([max(before), *rounds] if before else [], best)


def cannot_catch_up(curve: Curve, rounds: int, others: Sequence[Curve]) -> bool:
    """Whether to prune a trial of so many `rounds`. `others` are the trials that did not fail."""
    done = len(curve.scores) - 1
    if not _GRACE * rounds <= done < rounds:
        return False
    leader = max((other.best for other in others if other.best is not None), default=-math.inf)
    return _forecast(curve.scores, rounds - done, _noise([curve, *others])) < leader


def _forecast(scores: list[float], rounds_left: int, noise: float) -> float:
    """A high estimate of the best score, if the pace of the later half of the rounds holds."""
    recent = scores[(len(scores) - 1) // 2 :]
    count = len(recent)
    pace = linear_regression(range(count), recent).slope
    pace += _MARGIN * noise / math.sqrt(count * (count**2 - 1) / 12)
    return max(*scores, recent[-1] + pace * rounds_left) + _MARGIN * noise


def _noise(curves: Sequence[Curve]) -> float:
    """The standard deviation of a round's score around its curve. Infinite until it is known."""
    bends = [
        abs(first - 2 * second + third)
        for scores, _ in curves
        for first, second, third in zip(scores, scores[1:], scores[2:], strict=False)
    ]
    return fmean(bends) / _MEAN_BEND if bends else math.inf
