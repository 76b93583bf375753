"""Which combinations of a search space get a trial."""

import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

from rlcap.config import Config
from rlcap.config_files import flatten, load_config
from rlcap.errors import UserError

_MOST_TRIALS = 10_000
_UNSEARCHABLE = (
    "data.",
    "resources.",
    "search.",
    "start_from",
    "validation.images",
    "validation.metric",
)


def choose_trials(config: Config, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The searched settings of each trial, checked. An overridden key is not searched."""
    if not config.search.space:
        raise UserError(
            "There is nothing to search. List values in the config, as in "
            "`search: {space: {schedule.adversarial_epochs: [2, 4]}}`, or use `rlcap train`."
        )
    fixed = dict(flatten(overrides, "the overrides"))
    space = {key: values for key, values in config.search.space.items() if key not in fixed}
    for key, values in space.items():
        given = [name for value in values for name, _ in flatten({key: value}, "search.space")]
        if not values or any(name.startswith(_UNSEARCHABLE) for name in given):
            reason = "cannot differ between trials" if values else "has no values"
            raise UserError(f"In search.space, {key} {reason}. Remove it.")
    sizes = [len(values) for values in space.values()]
    count = min(config.search.trials or math.prod(sizes), math.prod(sizes))
    if count > _MOST_TRIALS:
        raise UserError(
            f"A search has at most {_MOST_TRIALS:,} trials, and this one has {count:,}. "
            "Narrow search.space, or set search.trials."
        )
    choices = [
        {key: space[key][place] for key, place in zip(space, places, strict=True)}
        for places in _combinations(sizes, count, random.Random(config.seed))
    ]
    for choice in choices:
        load_config(config, choice)
    return choices


def _combinations(sizes: list[int], count: int, chance: random.Random) -> list[tuple[int, ...]]:
    """Distinct points of a grid, from Latin hypercubes: each value comes up about equally often."""
    if count == math.prod(sizes):
        return list(itertools.product(*map(range, sizes)))
    points: dict[tuple[int, ...], None] = {}
    while len(points) < count:
        orders = [chance.sample(range(size), size) for size in sizes]
        columns = [[order[i % len(order)] for i in range(count)] for order in orders]
        shuffled = (chance.sample(column, count) for column in columns)
        points |= dict.fromkeys(zip(*shuffled, strict=True))
    return sorted(list(points)[:count])
