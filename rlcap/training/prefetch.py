"""The samples for a round's steps, from weights that lag by a bounded number of them."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from rlcap.rl.corpus import Batches

Arrays = dict[str, np.ndarray]
Feed = Iterator[Arrays]
Ticket = TypeVar("Ticket")


def feed(
    batches: Batches,
    steps: range,
    max_lag: int,
    request: Callable[[range, int], Ticket],
    collect: Callable[[Ticket], list[Arrays]],
) -> Feed:
    """`request(steps, now)` starts sampling from the weights of step `now`, and `collect` waits.

    With a lag, several batches are sampled at once, which costs far less for each, and the next
    ones are under way while these are learnt.
    """
    size = max(1, (max_lag + 1) // 2)
    chunks = [steps[start : start + size] for start in range(0, len(steps), size)]
    ahead = None
    for chunk, following in zip_longest(chunks, chunks[1:]):
        own = ahead or request(chunk, chunk.start)
        ahead = request(following, chunk.start) if max_lag and following else None
        parts, end = collect(own), 0
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for step in chunk:
            start, end = end, end + len(batches[step])
            yield {name: array[start:end] for name, array in arrays.items()}
