"""What can go wrong in training, and whether to go on from the last checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray import exceptions

from rlcap.runtime.devices import is_out_of_memory
from rlcap.runtime.errors import UserError

_TRIES = 5  # at one epoch


class WorkerLost(Exception):
    """An actor or a node is gone, through no fault of the run's."""


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raises `WorkerLost` or a `UserError` in place of what Ray and torch raise, where one fits."""
    try:
        yield
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, exceptions.OutOfMemoryError) or is_out_of_memory(cause):
            raise UserError(
                "Out of memory. The last whole epoch is saved. Repeat the command with more free "
                "memory, fewer actors or a lower search.concurrent, or start a run with a lower "
                "batch_size."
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
    """Any number of losses is borne, as long as the run gets on between them."""

    def __init__(self) -> None:
        self._epochs, self._losses = -1, 0

    def bear(self, epochs: int) -> None:
        """Counts a loss that came after so many epochs."""
        self._epochs, self._losses = epochs, self._losses + 1 if epochs == self._epochs else 1
        if self._losses == _TRIES:
            raise UserError(
                f"An actor was lost {_TRIES} times in epoch {epochs + 1}. The system may be ending "
                "it for lack of memory. Repeat the command to go on."
            )
