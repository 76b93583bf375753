"""The table of a search's trials, kept up to date as Tune runs them."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayActorError
from ray.tune.experiment import Trial

from rlcap.distributed.failures import RetryBudget, WorkerLost, root_cause
from rlcap.report.terminal import trial_table
from rlcap.runtime.console import console, say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.runs import ENDED, PRUNED, history_of, trial_folder, trial_row
from rlcap.training.checkpoints import prune_checkpoints
from rlcap.tuning.proposals import ListedProposals, OptunaProposals

_USER_ERROR = f"{UserError.__module__}.UserError: "


class NotPickled:
    """Tune pickles its callbacks for `Tuner.restore`, which rlcap does not use."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class TrialTracker(NotPickled, tune.Callback):
    def __init__(
        self, run: Folder, proposals: ListedProposals | OptunaProposals, metric: str
    ) -> None:
        self._run, self._proposals, self._metric = run, proposals, metric
        self._rows: list[dict[str, Any]] = []
        self._retries = defaultdict[int, RetryBudget](RetryBudget)
        self.lost: list[int] = []
        """The trials to retry, because they lost an actor or a node."""
        for row in self.rows():
            if row["status"] in ENDED:
                proposals.tell(row["trial"], row["score"])

    def rows(self) -> list[dict[str, Any]]:
        """One row for each trial proposed so far."""
        while len(self._rows) < len(self._proposals.choices):
            self._rows.append(self._read(len(self._rows) + 1))
        return self._rows

    def table(self) -> Any:
        return trial_table(list(self._rows), self._metric)

    def history(self, number: int) -> list[dict[str, Any]]:
        return history_of(trial_folder(self._run, number))

    def mark_stopped(self) -> None:
        """After Tune has stopped, marks the trials that were running as waiting."""
        for row in self.rows():
            if row["status"] not in (*ENDED, "failed"):
                row.update(self._read(row["trial"]))

    def fail(self, number: int, reason: str) -> None:
        self.rows()[number - 1].update(status="failed", error=reason)
        self._proposals.tell(number, None)
        self._announce(f"Trial {number} failed: {reason}")

    def prune(self, trial: Trial) -> None:
        trial.config["folder"].write(PRUNED, b"")
        prune_checkpoints(trial.config["folder"])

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
        number = self._row(trial)["trial"]
        if reason.startswith(_USER_ERROR) or not _was_lost(trial):
            return self.fail(number, reason.removeprefix(_USER_ERROR))
        self._row(trial).update(row := self._read(number))
        try:
            self._retries[number].record_failure(row["epochs"])
        except UserError as error:
            return self.fail(number, str(error))
        self.lost.append(number)
        return say(f"Trial {number} lost an actor or a node. It will resume from its last epoch.")

    def _read(self, number: int) -> dict[str, Any]:
        return trial_row(self._run, number, self._proposals.choices[number - 1], self._metric)

    def _row(self, trial: Trial) -> dict[str, Any]:
        return self.rows()[int(Path(trial.config["folder"].path).name) - 1]

    def _announce(self, message: str) -> None:
        say(message)
        running = any(row["status"] not in (*ENDED, "failed") for row in self._rows)
        if running and not console.is_terminal and len(self._rows) <= 8:  # a log has no live table
            console.print(self.table())


def _was_lost(trial: Trial) -> bool:
    """Reads the error that Tune pickled in this process, so loading it is safe."""
    file = trial.pickled_error_file
    error = file and root_cause(pickle.loads(Path(file).read_bytes()))
    return isinstance(error, WorkerLost | RayActorError)
