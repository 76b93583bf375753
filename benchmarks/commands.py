"""Running rlcap as its users do."""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import chain


def progress_of(*arguments: object) -> Iterator[str]:
    """Runs a command, and yields each line of its progress as it comes."""
    command, lines = [sys.executable, "-m", "rlcap", *map(str, arguments)], []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in process.stderr:
            lines.append(line.decode())
            yield lines[-1]
    if process.returncode:
        raise RuntimeError("".join(lines))


def rlcap(*arguments: object) -> list[tuple[float, str]]:
    """Each line of progress with the seconds after which it came. The last is the command's end."""
    started = time.perf_counter()
    return [(time.perf_counter() - started, line) for line in chain(progress_of(*arguments), [""])]


def ends_of(stage: str, lines: list[tuple[float, str]]) -> list[float]:
    """When each epoch of a stage ended."""
    return [moment for moment, line in lines if line.startswith(stage) and "val" in line]
