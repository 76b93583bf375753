"""The table of a search's trials, kept up to date as Tune runs them."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayActorError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from rlcap.config.files import load_config
from rlcap.config.settings import Config
from rlcap.distributed.failures import RetryBudget, WorkerLost, root_cause
from rlcap.report.gallery import OBJECTIVE
from rlcap.report.terminal import trial_table
from rlcap.report.wording import short_name
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.runs import ENDED, PRUNED, RESULT, has_ended, history_of, trial_folder, trial_row
from rlcap.storage.validation import damaged
from rlcap.training.checkpoints import prune_checkpoints
from rlcap.tuning.proposals import ListedProposals, OptunaProposals
from rlcap.tuning.pruning import Curve, cannot_catch_up
from rlcap.tuning.space import Space, varies

_USER_ERROR = f"{UserError.__module__}.UserError: "


class NotPickled:
    """Tune pickles its callbacks for `Tuner.restore`, which rlcap does not use."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class TrialTracker(NotPickled, tune.Callback):
    def __init__(
        self,
        run: Folder,
        proposals: ListedProposals | OptunaProposals,
        config: Config,
        space: Space,
    ) -> None:
        self._run, self._proposals, self._config = run, proposals, config
        self._rows: list[dict[str, Any]] = []
        self._curves: dict[int, Curve] = {}
        self._retries = defaultdict[int, RetryBudget](RetryBudget)
        self.metric = OBJECTIVE if self._has_one_objective(space) else config.validation.metric
        """What the trials are compared by."""
        self.to_resume: list[int] = []
        """The trials that lost an actor or a node, or were pruned behind a leader that failed."""
        for row in self.rows():
            if row["status"] in ENDED:
                proposals.tell(row["trial"], row["score"])

    def _has_one_objective(self, space: Space) -> bool:
        """Whether all trials, also those that ended earlier, add the same term to their metric."""
        if not self._config.reward.function or varies(space, "reward.function"):
            return False
        folders = (trial_folder(self._run, n + 1) for n in range(len(self._proposals.choices)))
        ended = filter(has_ended, folders)
        return all(Curve.of(history_of(folder), OBJECTIVE).best is not None for folder in ended)

    def rows(self) -> list[dict[str, Any]]:
        """One row for each trial proposed so far."""
        while len(self._rows) < len(self._proposals.choices):
            self._rows.append(self._read(len(self._rows) + 1))
        return self._rows

    def table(self) -> Any:
        return trial_table(list(self._rows), self.metric)

    def mark_stopped(self) -> None:
        """After Tune has stopped, marks the trials that were running as waiting."""
        for row in self.rows():
            if row["status"] not in (*ENDED, "failed"):
                row.update(self._read(row["trial"]))

    def fail(self, number: int, reason: str) -> None:
        """Also resumes the pruned trials that would not be pruned without this one."""
        self.rows()[number - 1].update(status="failed", error=reason)
        self._proposals.tell(number, None)
        say(f"Trial {number} failed: {reason}")
        for row in self._rows:
            if row["status"] == "pruned" and not self._cannot_catch_up(row):
                trial_folder(self._run, row["trial"]).remove(PRUNED)
                row["status"] = "waiting"
                self.to_resume.append(row["trial"])
                say(f"Trial {row['trial']} may win after all. It will resume from its last epoch.")

    def prune_if_behind(self, trial: Trial) -> bool:
        """Judges the trial by all that it has stored, also while it reports earlier epochs."""
        row = self._row(trial)
        self._read(row["trial"])
        if behind := self._cannot_catch_up(row):
            trial.config["folder"].write(PRUNED, b"")
            prune_checkpoints(trial.config["folder"])
        return behind

    def _cannot_catch_up(self, row: dict[str, Any]) -> bool:
        rounds = load_config(self._config, row["settings"]).schedule.adversarial_epochs
        rivals = [each for each in self._rows if each is not row and each["status"] != "failed"]
        curves = [self._curves[each["trial"]] for each in rivals]
        return cannot_catch_up(self._curves[row["trial"]], rounds, curves)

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
            # A log has no live table, so this line carries the trial's whole row.
            settings = ", ".join(f"{short_name(key)} {v}" for key, v in row["settings"].items())
            outcome = f"Trial {number} is {row['status']}: val {self.metric} {row['score']:.3f}"
            say(f"{outcome} ({settings})." if settings else f"{outcome}.")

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
        self.to_resume.append(number)
        return say(f"Trial {number} lost an actor or a node. It will resume from its last epoch.")

    def _read(self, number: int) -> dict[str, Any]:
        """Updates the trial's curve, and returns its row.

        `curve_score` is by beam search. So is `score` until the trial is done, and then it is for
        the decoding that the model is saved with.
        """
        folder, name = trial_folder(self._run, number), f"val/{self.metric}"
        row = trial_row(self._run, number, self._proposals.choices[number - 1], self.metric)
        curve = self._curves[number] = Curve.of(history_of(folder), self.metric)
        score = curve.best
        if (
            row["status"] == "done"
            and (score := folder.read_json(RESULT)["model"].get(name)) is None
        ):
            raise damaged(folder / RESULT, f"model.{name} is missing")
        return row | {"score": score, "curve_score": curve.best}

    def _row(self, trial: Trial) -> dict[str, Any]:
        return self.rows()[int(Path(trial.config["folder"].path).name) - 1]


class Pruner(NotPickled, FIFOScheduler):
    """Lets the tracker stop a trial after any of its epochs."""

    def __init__(self, tracker: TrialTracker) -> None:
        super().__init__()
        self._tracker = tracker

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.STOP if self._tracker.prune_if_behind(trial) else self.CONTINUE


def _was_lost(trial: Trial) -> bool:
    """Reads the error that Tune pickled in this process, so loading it is safe."""
    file = trial.pickled_error_file
    error = file and root_cause(pickle.loads(Path(file).read_bytes()))
    return isinstance(error, WorkerLost | RayActorError)
