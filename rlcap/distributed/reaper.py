"""Finds and kills the processes of one private Ray, so that none outlives it.

Ray leaves some behind. It gives a node one second to stop its workers and then kills the node,
and an orphaned worker or agent can take a minute to notice. So each process carries its session's
id in an environment variable, which its children inherit.

This file also runs as a script, as the watchdog, and so it imports neither Ray nor rlcap.
"""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

_VARIABLE = "RLCAP_RAY_SESSION"
_EXIT_SECONDS = 30  # a killed process can take long to exit if it is blocked on a disk or a GPU


def session_environment(session: str) -> dict[str, str]:
    """Without SPT_NOENV, a worker's process title overwrites the environment that we read."""
    return {_VARIABLE: session, "SPT_NOENV": "1"}


def find_processes(session: str) -> set[psutil.Process]:
    """The processes that have the session's id in their environment, and their descendants."""
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # it has exited, or it is another user's
            process = psutil.Process(pid)
            if process not in found and process.environ().get(_VARIABLE) == session:
                found |= {process, *process.children(recursive=True)}
    return found


def kill_processes(session: str, found_earlier: Iterable[psutil.Process] = ()) -> None:
    """Kills the session's processes, and waits until they have exited."""
    processes, deadline = set(found_earlier), time.monotonic() + _EXIT_SECONDS
    while processes := set(filter(_is_alive, processes | find_processes(session))):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()  # psutil first checks that the id has not been reused
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)


@contextmanager
def watchdog(session: str) -> Iterator[None]:
    """If this process dies inside the block, as after SIGKILL, another one kills the session's."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, session],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of a signal to our process group
    ) as process:
        try:
            yield
        finally:
            process.kill()
            process.wait()


def _is_alive(process: psutil.Process) -> bool:
    """A zombie counts as gone once its last thread has exited, since it then holds no memory."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.stdin.read()  # returns when the parent dies, which closes the pipe
    kill_processes(sys.argv[1])
