"""Sorts training's errors into those that a restart can fix and those that the user must fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray import exceptions

from rlcap.runtime.devices import is_out_of_memory
from rlcap.runtime.errors import UserError

_MAX_FAILURES = 5  # in one epoch


class WorkerLost(Exception):
    """An actor or a node has died. Training can restart from the last checkpoint."""


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turns errors of Ray and torch into `WorkerLost` or `UserError`, where one of them fits."""
    try:
        yield
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, exceptions.OutOfMemoryError) or is_out_of_memory(cause):
            raise UserError(
                "Out of memory. The last checkpoint is intact. Repeat the command with more free "
                "memory, fewer actors, or a lower resources.micro_batch or search.concurrent."
            ) from error
        if isinstance(cause, exceptions.RayActorError | exceptions.ObjectLostError):
            raise WorkerLost from error
        if cause is not error and isinstance(cause, UserError | WorkerLost):
            raise cause from None
        raise


def root_cause(error: BaseException) -> BaseException:
    """Ray wraps an error once for each task that it passes through."""
    return root_cause(error.cause) if isinstance(error, exceptions.RayTaskError) else error


class RetryBudget:
    """Retry after an actor dies. Give up after five failures in one epoch."""

    def __init__(self) -> None:
        self._epochs, self._failures = -1, 0

    def record_failure(self, finished_epochs: int) -> None:
        self._failures = self._failures + 1 if finished_epochs == self._epochs else 1
        self._epochs = finished_epochs
        if self._failures == _MAX_FAILURES:
            raise UserError(
                f"An actor was lost {_MAX_FAILURES} times in epoch {finished_epochs + 1}. The "
                "system may be killing it for lack of memory. Repeat the command to resume."
            )
