"""Where the training steps report their metrics and their progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StepLog:
    """Reduces each metric over one epoch. Its `totals` are part of a checkpoint within an epoch."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[float, int]] = {}
        """Each metric's value, as a numerator and a denominator."""
        self.on_step: Callable[[], None] = lambda: None
        """Called once for each step of G or D, to advance a progress bar."""

    def mean(self, name: str, value: float) -> None:
        total, count = self.totals.get(name, (0, 0))
        self.totals[name] = total + float(value), count + 1

    def max(self, name: str, value: float) -> None:
        self.totals[name] = max(value, self.totals.get(name, (value, 1))[0]), 1

    @contextmanager
    def timer(self, name: str) -> Iterator[None]:
        started, name = time.monotonic(), f"seconds/{name}"
        yield
        self.totals[name] = self.totals.get(name, (0, 1))[0] + time.monotonic() - started, 1

    def take(self) -> dict[str, float]:
        """The epoch's metrics. The next epoch starts with none."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}
