"""Clocks, and the machine's own limit."""

import timeit
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from rlcap.runtime.cuda_graphs import CudaGraphed

Work = Callable[[Any], Any]


def seconds(work: Work, item: Any = None) -> float:
    """As in `timeit`, the collector is off: one side would pay for the other's garbage."""

    def whole() -> None:
        work(item)
        _finish()

    _finish()
    return timeit.timeit(whole, number=1)


def race(ours: Work, baseline: Work, warm_up: Iterable, items: Iterable) -> dict[str, float]:
    """Both sides' total time on the same items. They take turns, so a slow spell hits both.

    The first of `warm_up` is also the baseline's, which has no shapes to compile.
    """
    for number, item in enumerate(warm_up):
        ours(item)
        if not number:
            baseline(item)
    times = [(seconds(ours, item), seconds(baseline, item)) for item in items]
    own, theirs = map(sum, zip(*times, strict=True))
    return {"ratio": theirs / own, "seconds": own, "baseline_seconds": theirs}


def share_of_peak(flops: float, elapsed: float, device: torch.device, dtype: torch.dtype) -> float:
    return flops / elapsed / matmul_rate(device, dtype)


def count_flops(work: Work, item: Any = None) -> int:
    """In matrix products and convolutions. CUDA graphs are off, since they would hide theirs."""
    plainly = patch.object(CudaGraphed, "__call__", lambda self, *tensors: self.function(*tensors))
    with plainly, FlopCounterMode(display=False) as counter:
        work(item)
    return counter.get_total_flops()


@cache
def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s of a large square product."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds(lambda _: matrix @ matrix.T) for _ in range(10))


def _finish() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
