"""A quicker start and exit, for a process that rlcap owns.

torch, Ray and transformers create about a million objects that live as long as the process. Python
would spend seconds on searching them for cycles during the imports, and on freeing them at exit.
"""

import atexit
import gc
import inspect
import io
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BUFFERED_FILES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}


def skip_collection_during_imports() -> None:
    gc.callbacks.append(_promote_while_importing)


def _promote_while_importing(phase: str, _: dict[str, int]) -> None:
    """Moves all objects to the oldest generation, which only a full collection searches."""
    if phase == "start" and _is_importing():
        gc.freeze()
        gc.unfreeze()


def _is_importing() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__") == "importlib._bootstrap" for frame, _ in frames)


@contextmanager
def exit_without_freeing() -> Iterator[None]:
    """After a `sys.exit(status)` in the block, Python does not tear down its modules.

    It still waits for threads, runs the block's `atexit` functions, and flushes open files.
    """
    status = None

    @atexit.register  # these run in reverse order
    def leave() -> None:
        if isinstance(status, int):
            with suppress(OSError):  # the usual exit follows, and reports it
                _flush_files()
                os._exit(status)

    try:
        yield
    except SystemExit as stop:
        status = stop.code
        raise


def _flush_files() -> None:
    """Besides stdout and stderr, a user's reward function may have left a file open."""
    for file in gc.get_objects():
        if type(file) in _BUFFERED_FILES:
            with suppress(ValueError):  # it is closed
                file.flush()
