"""Runs two independent batches at once, each on half of the CPU's threads.

A transformer's many small operations scale poorly over threads, while two batches never wait for
each other. torch releases the GIL inside each operation.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch


def batches_at_once(device: torch.device) -> int:
    return 2 if device.type == "cpu" and torch.get_num_threads() > 1 else 1


def map_in_pairs[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], at_once: int
) -> Iterator[Result]:
    """As `map`, with `at_once` batches at a time. Nothing runs while the caller has control.

    `function` must set its own gradient mode and autocast, since each thread has its own.
    """
    for start in range(0, len(batches), at_once):
        group = batches[start : start + at_once]
        yield from _both(function, *group) if len(group) > 1 else [function(group[0])]


def _both[Batch, Result](
    function: Callable[[Batch], Result], first: Batch, second: Batch
) -> list[Result]:
    def run(batch: Batch, threads: int) -> Result:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads)  # with OpenMP, only for this thread
        return function(batch)

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(run, second, max(1, threads // 2))
            return [run(first, threads - threads // 2), other.result()]
    finally:
        torch.set_num_threads(threads)
