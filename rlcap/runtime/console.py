"""Messages and progress bars. They go to stderr, which leaves stdout to results."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from rlcap.runtime.printable import printable

# Without markup or emoji codes, a caption or a path such as "[red]" is shown as typed.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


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
