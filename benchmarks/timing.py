"""Clocks, and the machine's own limit."""

import math
import timeit
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from rlcap.runtime.cuda_graphs import CudaGraphed

Work = Callable[[Any], Any]

_CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def _attention_flops(queries: Any, keys: Any, *args: Any, **kwargs: Any) -> int:
    return 4 * math.prod(queries) * keys[2]


# Operations that torch's counter does not know. Each formula takes the arguments' shapes.
_UNCOUNTED = {
    torch.ops.aten.addmm_: lambda _, left, right, **kwargs: 2 * math.prod(left) * right[1],
    getattr(torch.ops.aten, _CPU_ATTENTION): _attention_flops,
    getattr(torch.ops.aten, f"{_CPU_ATTENTION}_backward"): (
        lambda _, *shapes, **kwargs: 2 * _attention_flops(*shapes)
    ),
}


def seconds(work: Work, item: Any = None) -> float:
    """As in `timeit`, the collector is off: one side would pay for the other's garbage."""

    def whole() -> None:
        work(item)
        finish_gpu_work()

    finish_gpu_work()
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
    """In matrix products and convolutions. CUDA graphs and threads would hide theirs."""
    plainly = patch.object(CudaGraphed, "__call__", lambda self, *tensors: self.function(*tensors))
    in_turn = patch("rlcap.runtime.halves._both", lambda function, *pair: list(map(function, pair)))
    with plainly, in_turn, FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
        work(item)
    return counter.get_total_flops()


@cache
def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The best FLOP/s of a large square product."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(seconds(lambda _: matrix @ matrix.T) for _ in range(10))


def finish_gpu_work() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
