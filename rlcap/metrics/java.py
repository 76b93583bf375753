"""Runs pycocoevalcap's Java programs with a timeout and a fixed locale. They exit with rlcap."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rlcap.runtime.errors import UserError

_ADVICE = "Install a Java runtime, or leave out --official: only METEOR needs it."
_SETTINGS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_PR_SET_PDEATHSIG = 1


def require_java() -> None:
    if shutil.which("java") is None:
        raise UserError(f"pycocoevalcap's pipeline needs `java`, which is not on PATH. {_ADVICE}")
    run_java(["-version"], seconds=30)  # macOS has a `java` even when it has no Java


def run_java(
    arguments: list[str], seconds: float, folder: Path | None = None, stdin: str = ""
) -> str:
    """Runs Java in `folder` with a timeout of `seconds`, and returns its stdout."""
    try:
        done = subprocess.run(
            ["java", *_SETTINGS, *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env=os.environ | {"LC_ALL": "C.UTF-8"},  # Java decodes paths by the locale
            timeout=seconds,
            preexec_fn=_die_with_parent(),
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"Java was stopped after {seconds:.0f} s. {_ADVICE}") from None
    if done.returncode:
        cause = (done.stderr or done.stdout).strip()[-500:]
        raise UserError(f"Java ended with status {done.returncode}: {cause!r}. {_ADVICE}")
    return done.stdout


def _die_with_parent() -> Callable[[], int] | None:
    """A `preexec_fn` that makes Linux kill the child if rlcap itself is killed."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
