"""Proposes a search's trials, from a fixed list or with Optuna."""

import itertools
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rlcap.storage.folder import Folder
from rlcap.storage.validation import damaged
from rlcap.tuning.space import Choice, Interval, TrialPlan

_SHARED_START = ("schedule.generator_pretrain_epochs", "schedule.adversarial_epochs")
_PROPOSED = "proposed.json"
_MAX_REPEATS = 100  # after this many duplicate proposals in a row, the space counts as exhausted


class ListedProposals:
    """The trials of a grid or random search. Iterating gives their numbers, which start at 1."""

    def __init__(self, choices: list[Choice]) -> None:
        self.choices = choices

    def __iter__(self) -> Iterator[int]:
        """Short trials come first. Consecutive ones differ in pre-training, to avoid lock waits."""

        def rank(number: int) -> tuple[Any, int]:
            choice = self.choices[number - 1]
            return choice.get("schedule.adversarial_epochs", 0), repeats[number - 1]

        counters: dict[str, Iterator[int]] = {}
        starts = (repr([c.get(key) for key in _SHARED_START]) for c in self.choices)
        repeats = [next(counters.setdefault(start, itertools.count())) for start in starts]
        return iter(sorted(range(1, len(self.choices) + 1), key=rank))

    def tell(self, number: int, score: float | None) -> None:
        """Does nothing, since the list does not depend on any score."""


class OptunaProposals:
    """Optuna's tree-structured Parzen estimator. Its proposals are stored, so a search resumes."""

    def __init__(self, trials: TrialPlan, seed: int, run: Folder) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._run, self._count = trials.space, run, trials.total
        self._distributions = {key: _distribution(values) for key, values in self._space.items()}
        self._points = self._read_points() if run.has(_PROPOSED) else []
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=max(3, self._count // 4),
            seed=(seed + len(self._points)) % 2**32,
            constant_liar=True,  # makes concurrent trials try different values
        )
        self._study = optuna.create_study(sampler=sampler, direction="maximize")
        self._trials = []
        for point in self._points:
            self._study.enqueue_trial(point)
            self._trials.append(self._study.ask(self._distributions))
        self.choices = list(map(self._choice, self._points))

    def __iter__(self) -> Iterator[int]:
        yield from range(1, len(self.choices) + 1)
        while len(self.choices) < self._count and (trial := self._ask_for_new()):
            self._trials.append(trial)
            self._points.append(trial.params)
            self.choices.append(self._choice(trial.params))
            self._run.write_json(_PROPOSED, self._points)
            yield len(self.choices)

    def tell(self, number: int, score: float | None) -> None:
        state = optuna.trial.TrialState.FAIL if score is None else None
        self._study.tell(self._trials[number - 1], score, state, skip_if_finished=True)

    def _read_points(self) -> list[dict[str, Any]]:
        points, file = self._run.read_json(_PROPOSED), self._run / _PROPOSED
        if len(points) > self._count:
            raise damaged(file, f"it lists more than the search's {self._count} trials")
        for index, point in enumerate(points):
            for key, values in self._space.items():
                if key not in point:
                    raise damaged(file, f"{index}.{key} is missing")
                if not _is_in_space(point[key], values):
                    raise damaged(file, f"{index}.{key} is {point[key]}, outside search.space")
        return points

    def _ask_for_new(self) -> optuna.Trial | None:
        sampler = self._study.sampler
        for _ in range(_MAX_REPEATS):
            trial = self._study.ask(self._distributions)
            self._study.sampler = sampler
            if self._choice(trial.params) not in self.choices:
                return trial
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            self._study.sampler = optuna.samplers.RandomSampler(trial.number)
        return None

    def _choice(self, point: dict[str, Any]) -> Choice:
        def value(values: list[Any] | Interval, drawn: Any) -> Any:
            if isinstance(values, list):
                return values[drawn]
            return drawn if values.integer else values.rounded(drawn)

        return {key: value(values, point[key]) for key, values in self._space.items()}


def _is_in_space(drawn: float, values: list[Any] | Interval) -> bool:
    if isinstance(values, list):
        return isinstance(drawn, int) and 0 <= drawn < len(values)
    return values.low <= drawn <= values.high and (isinstance(drawn, int) or not values.integer)


def _distribution(values: list[Any] | Interval) -> BaseDistribution:
    if isinstance(values, list):  # by index, since a value may be any YAML
        return CategoricalDistribution(range(len(values)))
    kind = IntDistribution if values.integer else FloatDistribution
    return kind(values.low, values.high, log=values.log)
