"""Makes Ctrl-C and SIGTERM end a command through its clean-up code."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_RESEND_SECONDS = 0.1


@contextmanager
def interruptible() -> Iterator[None]:
    """In this block, SIGTERM raises KeyboardInterrupt as Ctrl-C does.

    Python discards an exception that is raised inside a finalizer, such as `__del__`. So an
    interrupt that arrives during one is sent again a moment later.
    """
    hook_before = sys.unraisablehook

    def resend_interrupt(discarded: sys.UnraisableHookArgs) -> None:
        if discarded.exc_type is KeyboardInterrupt:
            threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            hook_before(discarded)

    handler_before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = resend_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = hook_before
        signal.signal(signal.SIGTERM, handler_before)
