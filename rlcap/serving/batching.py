"""Gathers the items of concurrent requests into batches for one worker."""

import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice

from rlcap.runtime.console import say

_WAIT_SHARE = 0.1  # of the last batch's time
_MAX_WAIT_SECONDS = 0.25


class BatchError(Exception):
    """Processing failed for this item, also in a batch of its own. The cause is on stderr."""


class Batcher[Item, Result]:
    """`process` maps a batch of items to their results, in order."""

    def __init__(self, process: Callable[[list[Item]], Sequence[Result]], batch_size: int) -> None:
        self._process, self._batch_size = process, batch_size
        self._waiting: dict[Future[Result], Item] = {}
        self._changed, self._closed = threading.Condition(), False

    def submit(self, item: Item) -> Future[Result]:
        """Cancelling the future takes its item out of the queue."""
        future: Future[Result] = Future()
        future.add_done_callback(self._forget)
        with self._changed:
            self._waiting[future] = item
            self._changed.notify()
        return future

    def close(self) -> None:
        """Makes `run` return once the queue is empty."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def run(self) -> None:
        """Processes batches in the calling thread.

        Clients that get their answers usually send more at once. Waiting briefly for as many items
        as were just present keeps them in one batch, and never delays a lone client.
        """
        expected, wait = 1, 0.0
        while taken := self._take(expected, wait):
            started = time.monotonic()
            batch = {key: item for key, item in taken if key.set_running_or_notify_cancel()}
            outcomes = self._outcomes(list(batch.values())) if batch else []
            expected = min(len(batch) + len(self._waiting), self._batch_size)
            wait = min(_WAIT_SHARE * (time.monotonic() - started), _MAX_WAIT_SECONDS)
            for future, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, BatchError):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _take(self, expected: int, wait: float) -> list[tuple[Future[Result], Item]]:
        """The oldest items, or none once the queue is closed and empty."""
        with self._changed:
            while not self._closed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                self._changed.wait_for(lambda: len(self._waiting) >= expected or self._closed, wait)
                if self._waiting:  # unless all were cancelled meanwhile
                    break
            futures = list(islice(self._waiting, self._batch_size))
            return [(future, self._waiting.pop(future)) for future in futures]

    def _outcomes(self, items: list[Item]) -> list[Result | BatchError]:
        """Halves a batch that fails, until the item at fault is alone."""
        try:
            return [result for _, result in zip(items, self._process(items), strict=True)]
        except Exception:
            if len(items) == 1:
                say(traceback.format_exc().rstrip())
                return [BatchError()]
        # Outside the handler, whose traceback would keep the failed batch's tensors in memory.
        middle = len(items) // 2
        return self._outcomes(items[:middle]) + self._outcomes(items[middle:])

    def _forget(self, future: Future[Result]) -> None:
        with self._changed:
            self._waiting.pop(future, None)
