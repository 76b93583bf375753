"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

import re

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

# C0 and C1 controls, bidirectional overrides, and the surrogates of undecodable file names.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# Without markup or emoji codes, a caption or a path such as "[red]" is shown as typed.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: str, keep: str = "") -> str:
    """The text with control characters written out, as in `\\x1b`, so none acts on a terminal.

    Those in `keep`, such as a line break, stay as they are.
    """
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    console.print(printable(message, keep="\n"), soft_wrap=True)


def progress_bar() -> Progress:
    """Bars with the time spent and the time left, shown on a terminal only."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    )


def describe_duration(seconds: float) -> str:
    """An estimate, such as "12 minutes" or "3.5 hours"."""
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
