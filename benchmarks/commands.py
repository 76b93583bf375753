"""Running rlcap as its users do."""

import subprocess
import sys
import time


def rlcap(*arguments: object) -> list[tuple[float, str]]:
    """Each line of progress with the seconds after which it came. The last is the command's end."""
    command, started = [sys.executable, "-m", "rlcap", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        lines = [(time.perf_counter() - started, line.decode()) for line in process.stderr]
    if process.returncode:
        raise RuntimeError("".join(line for _, line in lines))
    return [*lines, (time.perf_counter() - started, "")]


def ends_of(stage: str, lines: list[tuple[float, str]]) -> list[float]:
    """When each epoch of a stage ended."""
    return [moment for moment, line in lines if line.startswith(stage) and "val" in line]
