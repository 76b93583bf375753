"""The run folder: what `train` and `tune` leave in it, and what a resumed command must match."""

from typing import Any

from rlcap.errors import UserError
from rlcap.storage import Folder, Kind

RUN = Kind("run", version=1)
HISTORY = "history.json"
RESULT = "result.json"
"""Written last, so it marks a run or a trial as finished."""
REPORT = "report.html"
BEST_CONFIG = "best.yaml"


def check_same(folder: Folder, stored: dict[str, Any], given: dict[str, Any]) -> None:
    """Refuses to go on with a run under other settings. Those that it predates are not compared."""
    changes = [
        f"{key} was {stored[key]!r} and is now {value!r}"
        for key, value in given.items()
        if stored.get(key, value) != value
    ]
    if changes:
        raise UserError(
            f"{folder} holds a different run: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )


def is_finished(run: Folder) -> bool:
    """A search with failed trials is not: the same command tries them again."""
    if not run.has(RESULT):
        return False
    return all(trial["status"] == "done" for trial in run.read_json(RESULT).get("trials", []))


def trial_folder(run: Folder, number: int) -> Folder:
    return run / "trials" / str(number)
