"""Samples rollouts ahead of the learner, from weights that are a bounded number of steps old."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

import numpy as np

from rlcap.training.batches import Batches

Arrays = dict[str, np.ndarray]


def steps_per_request(max_lag: int) -> int:
    return max(1, (max_lag + 1) // 2)


def prefetch[Future](
    batches: Batches,
    steps: range,
    max_lag: int,
    request: Callable[[range, int], Future],
    collect: Callable[[Future], list[Arrays]],
) -> Iterator[Arrays]:
    """Yields each step's rollouts.

    `request(steps, now)` starts sampling some steps with the weights of step `now`, and `collect`
    waits for the result. With a lag, one request covers several steps, which is cheaper for each,
    and the next request runs while the learner trains on this one.
    """
    size = steps_per_request(max_lag)
    chunks = [steps[start : start + size] for start in range(0, len(steps), size)]
    pending = None
    for chunk, next_chunk in zip_longest(chunks, chunks[1:]):
        current = pending or request(chunk, chunk.start)
        pending = request(next_chunk, chunk.start) if max_lag and next_chunk else None
        parts, end = collect(current), 0
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for step in chunk:
            start, end = end, end + len(batches[step])
            yield {name: array[start:end] for name, array in arrays.items()}
