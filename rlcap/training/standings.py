"""The table of a search's trials, kept up to date as Tune runs them."""

from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from rlcap.console import console, say
from rlcap.report.terminal import trial_table
from rlcap.runs import ENDED, HISTORY, PRUNED, trial_folder, trial_row
from rlcap.storage import Folder
from rlcap.training.proposals import Adaptive, Listed


class Unsaved:
    """Tune pickles what it is given, for a `Tuner.restore` that rlcap does without."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Standings(Unsaved, tune.Callback):
    def __init__(self, run: Folder, proposals: Listed | Adaptive, metric: str) -> None:
        self._run, self._proposals, self._metric = run, proposals, metric
        self._rows: list[dict[str, Any]] = []
        for row in self.rows():
            if row["status"] in ENDED:
                proposals.tell(row["trial"], row["score"])

    def rows(self) -> list[dict[str, Any]]:
        """One for each trial proposed so far."""
        while len(self._rows) < len(self._proposals.choices):
            self._rows.append(self._read(len(self._rows) + 1))
        return self._rows

    def table(self) -> Any:
        return trial_table(list(self._rows), self._metric)

    def history(self, number: int) -> list[dict[str, Any]]:
        return trial_folder(self._run, number).read_json(HISTORY)

    def settle(self) -> None:
        """Once Tune has stopped, a trial that was under way is waiting again."""
        for row in self.rows():
            if row["status"] not in (*ENDED, "failed"):
                row.update(self._read(row["trial"]))

    def fail(self, number: int, reason: str) -> None:
        self.rows()[number - 1].update(status="failed", error=reason)
        self._proposals.tell(number, None)
        self._announce(f"Trial {number} failed: {reason}")

    def prune(self, trial: Trial) -> None:
        trial.config["folder"].write(PRUNED, b"")

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._row(trial)["status"] = "starting"

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        row = self._row(trial)
        row.update(self._read(row["trial"]), status=f"{result['stage']} {result['epoch']}")

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        row = self._row(trial)
        row.update(self._read(number := row["trial"]))
        if row["status"] in ENDED:
            self._proposals.tell(number, row["score"])
            self._announce(
                f"Trial {number} is {row['status']}: val {self._metric} {row['score']:.3f}."
            )

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        # Tune has just written the traceback to this file, which ends with the error itself.
        reason = Path(trial.error_file).read_text().strip().splitlines()[-1]
        self.fail(self._row(trial)["trial"], reason.removeprefix("rlcap.errors.UserError: "))

    def _read(self, number: int) -> dict[str, Any]:
        return trial_row(self._run, number, self._proposals.choices[number - 1], self._metric)

    def _row(self, trial: Trial) -> dict[str, Any]:
        return self.rows()[int(Path(trial.config["folder"].path).name) - 1]

    def _announce(self, message: str) -> None:
        say(message)
        running = any(row["status"] not in (*ENDED, "failed") for row in self._rows)
        if running and not console.is_terminal and len(self._rows) <= 8:  # a log has no live table
            console.print(self.table())
