"""The run folder: what `train` and `tune` leave in it, and what a resumed command must match."""

from typing import Any, NamedTuple

from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, Kind

RUN = Kind("run", version=2)
HISTORY = "history.json"
CAPTIONS = "captions.json"
"""The best model's, for the validation photos."""
RESULT = "result.json"
"""Written last, so it marks a run or a trial as finished."""
EVENTS = "events"
PRUNED = "pruned"
"""An empty file in a trial that ASHA stopped."""
REPORT = "report.html"
BEST_CONFIG = "best.yaml"
ENDED = ("done", "pruned")

# What format version 1 did, where later ones have a setting.
_IN_VERSION_1 = {
    "decoding.method": "beam",
    "decoding.length_bonus": 0,
    "discriminator.weight_decay": 0,
    "discriminator.max_accuracy": None,
    "policy.weight_decay": 0,
}


class Origin(NamedTuple):
    named: str | None
    """The config of rlcap's own that the settings start from, if any."""
    given: set[str]
    """The keys whose values the user chose."""

    def after(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """What a manifest says of its origin, once this command has resumed its run."""
        given = sorted({*self.given, *manifest.get("given", ())})
        return {"named": manifest.get("named", self.named), "given": given}


def settings_to_keep(manifest: dict[str, Any], origin: Origin) -> dict[str, Any]:
    """What a run began with, where the user chose no value then or now.

    Defaults and the named configs change between releases, and a run keeps those that it had.
    """
    together = origin.after(manifest)
    if "command" not in manifest or together["named"] != origin.named:
        return {}
    stored = _IN_VERSION_1 | manifest if manifest["format_version"] == 1 else manifest
    chosen = {key for key in stored if key in together["given"] or key.startswith("data.")}
    return {key: stored[key] for key in stored.keys() - chosen}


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
    """A search with failed or waiting trials is not: the same command goes on with them."""
    if not run.has(RESULT):
        return False
    result = run.read_json(RESULT)
    ended = all(trial["status"] in ENDED for trial in result.get("trials", []))
    return ended and not result.get("out_of_time")


def history_of(folder: Folder) -> list[dict[str, Any]]:
    return folder.read_json(HISTORY) if folder.has(HISTORY) else []


def trial_folder(run: Folder, number: int) -> Folder:
    return run / "trials" / str(number)


def trial_row(run: Folder, number: int, settings: dict[str, Any], metric: str) -> dict[str, Any]:
    """How a trial stands. `seconds_alone` also counts the epochs that it took from the cache."""
    folder, name = trial_folder(run, number), f"val/{metric}"
    history = history_of(folder)
    return {
        "trial": number,
        "settings": settings,
        "status": "done" if folder.has(RESULT) else "pruned" if folder.has(PRUNED) else "waiting",
        "score": max((record[name] for record in history if name in record), default=None),
        "epochs": len(history),
        "seconds": sum(record["seconds/epoch"] for record in history if "cached" not in record),
        "seconds_alone": sum(record["seconds/epoch"] for record in history),
    }
