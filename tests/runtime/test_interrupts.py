import signal
import time

import pytest

from rlcap.runtime.interrupts import interruptible


class SignalledWhileFreed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


def work_after(start):
    with interruptible():
        start()
        for _ in range(1000):
            time.sleep(0.01)


@pytest.mark.parametrize(
    "start",
    [lambda: signal.raise_signal(signal.SIGTERM), SignalledWhileFreed],
    ids=["in ordinary code", "in a finalizer"],
)
def test_sigterm_interrupts_the_block(start):
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        work_after(start)
    assert signal.getsignal(signal.SIGTERM) == before
