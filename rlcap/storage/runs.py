"""The run folder: what `train` and `tune` write, and what a resumed command must match."""

from typing import Any, NamedTuple

from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.validation import damaged

HISTORY = "history.json"
CAPTIONS = "captions.json"
"""The best model's captions for the validation photos."""
SCORES = "scores.json"
"""Each validation photo's value of the metric that chose that model."""
RESULT = "result.json"
"""Written last, so it marks a run or a trial as finished."""
EVENTS = "events"
PRUNED = "pruned"
"""An empty file in a trial that was pruned."""
REPORT = "report.html"
THUMBNAILS = "thumbnails.json"
"""The report's pictures, by the path of their photo."""
BEST_CONFIG = "best.yaml"
ENDED = ("done", "pruned")


class Origin(NamedTuple):
    """Where a run's settings come from."""

    named: str | None
    """The built-in config that they start from, if any."""
    given: set[str]
    """The keys whose values the user chose."""

    def merged_with(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """The origin to store in a run's manifest, when this command starts or resumes the run."""
        given = sorted({*self.given, *manifest.get("given", ())})
        return {"named": manifest.get("named", self.named), "given": given}


def settings_to_keep(manifest: dict[str, Any], origin: Origin) -> dict[str, Any]:
    """The stored values of the settings that the user did not choose, at the start or now.

    A resumed run keeps its original defaults, even after rlcap is upgraded.
    """
    merged = origin.merged_with(manifest)
    if "command" not in manifest or merged["named"] != origin.named:
        return {}
    chosen = {key for key in manifest if key in merged["given"] or key.startswith("data.")}
    return {key: manifest[key] for key in manifest.keys() - chosen}


def check_same(folder: Folder, stored: dict[str, Any], given: dict[str, Any]) -> None:
    """Refuses to resume a run with other settings. Settings newer than the run are ignored."""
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
    """A search with failed or waiting trials is unfinished, and its command resumes them."""
    if not run.has(RESULT):
        return False
    result = run.read_json(RESULT)
    ended = all(trial["status"] in ENDED for trial in result.get("trials", []))
    return ended and not result.get("out_of_time")


def history_of(folder: Folder) -> list[dict[str, Any]]:
    return folder.read_json(HISTORY) if folder.has(HISTORY) else []


def trial_folder(run: Folder, number: int) -> Folder:
    return run / "trials" / str(number)


def has_ended(trial: Folder) -> bool:
    return trial.has(RESULT) or trial.has(PRUNED)


def ended_trials(run: Folder) -> set[int]:
    started = (int(name) for name in (run / "trials").names() if name.isdecimal())
    return {number for number in started if has_ended(trial_folder(run, number))}


def trial_row(run: Folder, number: int, settings: dict[str, Any], metric: str) -> dict[str, Any]:
    """A trial's row in the search's table. `seconds_alone` includes its cached epochs."""
    folder, name = trial_folder(run, number), f"val/{metric}"
    history = history_of(folder)
    status = "done" if folder.has(RESULT) else "pruned" if folder.has(PRUNED) else "waiting"
    score = max((record[name] for record in history if name in record), default=None)
    if status in ENDED and score is None:
        raise damaged(folder / HISTORY, f"the trial has ended, but {name} is missing")
    return {
        "trial": number,
        "settings": settings,
        "status": status,
        "score": score,
        "epochs": len(history),
        "seconds": sum(record["seconds/epoch"] for record in history if "cached" not in record),
        "seconds_alone": sum(record["seconds/epoch"] for record in history),
    }
