"""Where the training steps report their metrics and their progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


class StepLog:
    """Wraps RLlib's `MetricsLogger`, which reduces each metric over one epoch."""

    def __init__(self, metrics: Any) -> None:
        self._metrics = metrics
        self.on_step: Callable[[], None] = lambda: None
        """Called once for each step of G or D, to advance a progress bar."""

    def mean(self, name: str, value: float) -> None:
        self._metrics.log_value(name, float(value), reduce="mean")

    def max(self, name: str, value: float) -> None:
        self._metrics.log_value(name, value, reduce="max")

    def timer(self, name: str) -> AbstractContextManager[Any]:
        return self._metrics.log_time(f"seconds/{name}", reduce="sum")
