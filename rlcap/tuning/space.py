"""A search's space, checked, and the settings of its grid and random trials."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rlcap.config.files import flatten, load_config, settings_of
from rlcap.config.settings import Config
from rlcap.runtime.errors import UserError

_MOST_TRIALS = 10_000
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
    """Whole numbers if the setting takes only those, and then with both ends."""

    low: Any
    high: Any
    log: bool
    whole: bool

    def at(self, share: float) -> float:
        """The value that a share of the interval lies below."""
        low, high = self.low - self.whole / 2, self.high + self.whole / 2
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        return self.tidy(value)

    def tidy(self, value: float) -> float:
        rounded = round(value) if self.whole else float(f"{value:.3g}")
        return min(max(rounded, self.low), self.high)


Space = dict[str, list[Any] | Interval]


def read_space(config: Config, overrides: Mapping[str, Any]) -> Space:
    """The config's space, less the keys that are overridden."""
    if not config.search.space:
        raise UserError(
            "There is nothing to search. List values in the config, as in "
            "`search: {space: {schedule.adversarial_epochs: [2, 4]}}`, or use `rlcap train`."
        )
    fixed, space = dict(flatten(overrides, "the overrides")), Space()
    for key, values in config.search.space.items():
        listed = values if isinstance(values, list) else [None]
        given = [name for value in listed for name, _ in flatten({key: value}, "search.space")]
        if not values or any(name.startswith(_UNSEARCHABLE) for name in given):
            reason = "cannot differ between trials" if values else "has no values"
            raise UserError(f"In search.space, {key} {reason}. Remove it.")
        if key not in fixed:
            space[key] = values if isinstance(values, list) else _interval(config, key, values)
    return space


def _interval(config: Config, key: str, given: Mapping[str, Any]) -> Interval:
    if given.keys() - {"log"} != {"low", "high"} or not isinstance(given.get("log", False), bool):
        raise UserError(
            f"In search.space, {key} is neither a list nor a range. Write [1, 2], or "
            "{low: 1, high: 10}, with `log: true` for a logarithmic scale."
        )
    low, high = (
        settings_of(load_config(config, {key: given[e]})).get(key) for e in ("low", "high")
    )
    if {type(low), type(high)} not in ({int}, {float}) or not low < high:  # type: ignore[operator]
        raise UserError(f"In search.space, {key} needs two numbers, with low below high.")
    if (log := given.get("log", False)) and not low > 0:  # type: ignore[operator]
        raise UserError(f"In search.space, {key} is logarithmic, so low must be above 0.")
    return Interval(low, high, log, isinstance(low, int))


def values_of(values: list[Any] | Interval) -> Sequence[Any] | None:
    """All that a key can take, or None if there are infinitely many."""
    if isinstance(values, list):
        return values
    return range(values.low, values.high + 1) if values.whole else None


def count_trials(config: Config, space: Space) -> int:
    search, listed = config.search, {key: values_of(values) for key, values in space.items()}
    size = math.prod(math.inf if values is None else len(values) for values in listed.values())
    count = size if search.method == "grid" else min(search.trials or size, size)
    if count == math.inf:
        key = next(key for key, values in listed.items() if values is None)
        way = "List its values" if search.method == "grid" else "Set search.trials"
        raise UserError(f"In search.space, the range of {key} has no end of values. {way}.")
    if count > _MOST_TRIALS:
        raise UserError(
            f"A search has at most {_MOST_TRIALS:,} trials, and this one has {count:,}. "
            "Narrow search.space, or set search.trials."
        )
    return int(count)


def choose_trials(config: Config, space: Space) -> list[Choice]:
    """The trials of a grid or a random search, checked.

    Random ones come from Latin hypercubes: each value, or part of a range, comes up equally often.
    """
    count, chance = count_trials(config, space), random.Random(config.seed)
    columns = [_column(values, count, chance) for values in space.values()]
    choices = [
        {key: column[place] for key, column, place in zip(space, columns, places, strict=True)}
        for places in _combinations(list(map(len, columns)), count, chance)
    ]
    for choice in choices:
        load_config(config, choice)
    return choices


def _column(values: list[Any] | Interval, count: int, chance: random.Random) -> Sequence[Any]:
    listed = values_of(values)
    if isinstance(values, list) or (listed and len(listed) <= count):
        return listed or []
    column = [values.at((part + chance.random()) / count) for part in range(count)]
    if values.whole:  # rounding gives repeats, above all at the low end of a logarithmic scale
        column = list(itertools.accumulate(column, lambda last, value: max(value, last + 1)))
        column = [min(value, values.high - count + rank) for rank, value in enumerate(column, 1)]
    return column


def _combinations(sizes: list[int], count: int, chance: random.Random) -> list[tuple[int, ...]]:
    """Distinct points of a grid."""
    if count == math.prod(sizes):
        return list(itertools.product(*map(range, sizes)))
    points: dict[tuple[int, ...], None] = {}
    while len(points) < count:
        orders = [chance.sample(range(size), size) for size in sizes]
        columns = [[order[i % len(order)] for i in range(count)] for order in orders]
        shuffled = (chance.sample(column, count) for column in columns)
        points |= dict.fromkeys(zip(*shuffled, strict=True))
    return sorted(list(points)[:count])
