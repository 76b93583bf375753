"""Reads and checks a search space, and lists the trials of a grid or random search."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlcap.config.files import flatten, load_config, settings_of
from rlcap.config.settings import Config, Search
from rlcap.runtime.errors import UserError

_MAX_TRIALS = 10_000
_MAX_RANGE_END = 10**15  # ranges are sampled as floats, which are exact up to about here
_UNSEARCHABLE = (
    "cache",
    "data.",
    "resources.",
    "search.",
    "start_from",
    "validation.images",
    "validation.metric",
)

Choice = dict[str, Any]
"""One trial's value for each searched key."""


class Interval(NamedTuple):
    """A range of numbers. A range of integers includes both ends."""

    low: Any
    high: Any
    log: bool
    integer: bool

    def at(self, quantile: float) -> float:
        """The value at a quantile of the range."""
        low, high = self.low - self.integer / 2, self.high + self.integer / 2
        value = low * (high / low) ** quantile if self.log else low + (high - low) * quantile
        return self.rounded(value)

    def rounded(self, value: float) -> float:
        short = round(value) if self.integer else float(f"{value:.3g}")
        return min(max(short, self.low), self.high)


Space = dict[str, list[Any] | Interval]


class TrialPlan(NamedTuple):
    space: Space
    total: int
    choices: list[Choice] | None
    """None if Optuna proposes the trials during the search."""


def plan_trials(config: Config, overrides: Mapping[str, Any]) -> TrialPlan:
    space = _read_space(config, overrides)
    total, listed = _count_trials(config, space), config.search.method != "optuna"
    return TrialPlan(space, total, _choose_trials(config, space, total) if listed else None)


def _read_space(config: Config, overrides: Mapping[str, Any]) -> Space:
    """The config's space, without the keys that are overridden."""
    if not config.search.space:
        raise UserError(
            "There is nothing to search. List values in the config, as in "
            "`search: {space: {schedule.adversarial_epochs: [2, 4]}}`, or use `rlcap train`."
        )
    fixed, space = dict(flatten(overrides, "the overrides")), Space()
    for key, values in config.search.space.items():
        if not values or varies({key: values}, *_UNSEARCHABLE):
            reason = "cannot differ between trials" if values else "has no values"
            raise UserError(f"In search.space, {key} {reason}. Remove it.")
        if key not in fixed:
            space[key] = values if isinstance(values, list) else _interval(config, key, values)
    return space


def varies(space: Mapping[str, Any], *prefixes: str) -> bool:
    """Whether the space sets a key with one of these beginnings, also within a nested value."""
    return any(
        name.startswith(prefixes)
        for key, values in space.items()
        for value in (values if isinstance(values, list) else [None])
        for name, _ in flatten({key: value}, "search.space")
    )


def _interval(config: Config, key: str, given: Mapping[str, Any]) -> Interval:
    if given.keys() - {"log"} != {"low", "high"} or not isinstance(given.get("log", False), bool):
        raise UserError(
            f"In search.space, {key} is neither a list nor a range. Write [1, 2], or "
            "{low: 1, high: 10}, with `log: true` for a logarithmic scale."
        )
    ends: list[Any] = [
        settings_of(load_config(config, {key: given[end]})).get(key) for end in ("low", "high")
    ]
    low, high = ends
    if {type(low), type(high)} not in ({int}, {float}) or not low < high:
        raise UserError(f"In search.space, {key} needs two numbers, with low below high.")
    if (log := given.get("log", False)) and not low > 0:
        raise UserError(f"In search.space, {key} is logarithmic, so low must be above 0.")
    if max(-low, high) > _MAX_RANGE_END or (log and low < 1 / _MAX_RANGE_END**2):
        raise UserError(f"In search.space, the range of {key} is too wide. Narrow it.")
    return Interval(low, high, log, isinstance(low, int))


def values_of(values: list[Any] | Interval) -> Sequence[Any] | None:
    """All values of a key, or None if there are infinitely many."""
    if isinstance(values, list):
        return values
    return range(values.low, values.high + 1) if values.integer else None


def _count_trials(config: Config, space: Space) -> int:
    search, listed = config.search, {key: values_of(values) for key, values in space.items()}
    sizes = [len(values) for values in listed.values() if values is not None]
    size = math.prod(sizes) if len(sizes) == len(listed) else math.inf
    count = size if search.method == "grid" else min(search.trials or size, size)
    if count == math.inf:
        key = next(key for key, values in listed.items() if values is None)
        advice = "List its values" if search.method == "grid" else "Set search.trials"
        raise UserError(
            f"In search.space, the range of {key} has infinitely many values. {advice}."
        )
    if count > _MAX_TRIALS:
        raise UserError(
            f"A search has at most {_MAX_TRIALS:,} trials, and this one has {count:,}. "
            "Narrow search.space, or set search.trials."
        )
    return int(count)


def _choose_trials(config: Config, space: Space, count: int) -> list[Choice]:
    """The trials of a grid or a random search. Each is checked against the config.

    Random trials use Latin hypercube sampling: each value, or part of a range, is equally frequent.
    """
    rng = random.Random(config.seed)
    columns = [_column(values, count, rng) for values in space.values()]
    choices = [
        {key: column[index] for key, column, index in zip(space, columns, indices, strict=True)}
        for indices in _combinations(list(map(len, columns)), count, rng)
    ]
    without_search = config.model_copy(update={"search": Search()})  # the space may be long
    for choice in choices:
        load_config(without_search, choice)
    return choices


def _column(values: list[Any] | Interval, count: int, rng: random.Random) -> Sequence[Any]:
    listed = values_of(values)
    if isinstance(values, list) or (listed and len(listed) <= count):
        return listed or []
    column = [values.at((part + rng.random()) / count) for part in range(count)]
    if values.integer:  # rounding gives duplicates, mostly at the low end of a logarithmic scale
        column = list(itertools.accumulate(column, lambda last, value: max(value, last + 1)))
        column = [min(value, values.high - count + rank) for rank, value in enumerate(column, 1)]
    return column


def _combinations(sizes: list[int], count: int, rng: random.Random) -> list[tuple[int, ...]]:
    """Distinct points of a grid."""
    if count == math.prod(sizes):
        return list(itertools.product(*map(range, sizes)))
    points: dict[tuple[int, ...], None] = {}
    while len(points) < count:
        orders = [rng.sample(range(size), size) for size in sizes]
        columns = [[order[i % len(order)] for i in range(count)] for order in orders]
        shuffled = (rng.sample(column, count) for column in columns)
        points |= dict.fromkeys(zip(*shuffled, strict=True))
    return sorted(list(points)[:count])
