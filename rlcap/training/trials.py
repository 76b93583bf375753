"""A search: Ray Tune runs one trial for each schedule, while a table shows how they stand."""

import io
import logging
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.experiment import Trial
from rich.live import Live

from rlcap.config import Config
from rlcap.console import console, say
from rlcap.errors import UserError
from rlcap.report.terminal import trial_table
from rlcap.runs import HISTORY, RESULT, trial_folder
from rlcap.storage import Folder
from rlcap.training.algorithm import CaptionGAN
from rlcap.training.algorithm_config import algorithm_options
from rlcap.training.resources import Plan

_TUNE_SETTINGS = {
    # Each trial writes its own curves, and resumes from its own checkpoint.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # With Tune's own limit of one, an autoscaler would add nodes one at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "16",
}


def run_trials(
    configs: list[Config], choices: list[dict[str, Any]], plan: Plan, run: Folder
) -> list[dict[str, Any]]:
    """Runs the trials that are not finished, and returns a row for every trial."""
    folders = [trial_folder(run, number) for number in range(1, len(configs) + 1)]
    rows = [
        {"trial": index + 1, "settings": choices[index], **_standing(folder)}
        for index, folder in enumerate(folders)
    ]
    waiting = [
        algorithm_options(config, plan, folder)
        for row, config, folder in zip(rows, configs, folders, strict=True)
        if row["status"] != "done"
    ]
    metric = configs[0].validation.metric
    live = Live(get_renderable=lambda: trial_table(rows, metric), console=console, transient=True)
    # The table tells of a failure, whose traceback Tune also keeps in RUN/tune.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    if waiting:
        # Even when told to be silent, Tune prints a banner.
        with live, patch.dict(os.environ, _TUNE_SETTINGS), redirect_stdout(io.StringIO()):
            tune.Tuner(
                CaptionGAN,
                tune_config=tune.TuneConfig(
                    search_alg=_Listed(waiting), num_samples=len(waiting), metric="best", mode="max"
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=run.path,
                    callbacks=[_Standings(dict(zip(map(str, folders), rows, strict=True)), metric)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
    if not any(row["status"] == "done" for row in rows):
        raise UserError(f"Every trial failed. The first: {rows[0].get('error')}")
    return rows


def _standing(folder: Folder) -> dict[str, Any]:
    history = folder.read_json(HISTORY) if folder.has(HISTORY) else []
    finished = folder.has(RESULT)
    return {
        "status": "done" if finished else "waiting",
        "score": folder.read_json(RESULT)["score"] if finished else None,
        "seconds": sum(record["seconds/epoch"] for record in history),
    }


class _Listed(tune.search.Searcher):
    """Proposes a fixed list of trials."""

    def __init__(self, options: list[dict[str, Any]]) -> None:
        super().__init__(metric="best", mode="max")
        self._options = list(options)

    def suggest(self, trial_id: str) -> Any:
        return self._options.pop(0) if self._options else self.FINISHED

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Standings(tune.Callback):
    """Keeps the rows of the table up to date, and says when a trial ends."""

    def __init__(self, rows: dict[str, dict[str, Any]], metric: str) -> None:
        self._rows, self._metric = rows, metric

    def _row(self, trial: Trial) -> dict[str, Any]:
        return self._rows[str(trial.config["folder"])]

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._row(trial)["status"] = "starting"

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        row = self._row(trial)
        row.update(status=f"{result['stage']} {result['epoch']}", score=result["best"])
        row["seconds"] += result["seconds/epoch"]

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        row = self._row(trial)
        row.update(_standing(trial.config["folder"]))
        self._announce(f"Trial {row['trial']} is done: val {self._metric} {row['score']:.3f}.")

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        # Tune has just written the traceback to this file, which ends with the error itself.
        row, reason = self._row(trial), Path(trial.error_file).read_text().strip().splitlines()[-1]
        row.update(status="failed", error=reason.removeprefix("rlcap.errors.UserError: "))
        self._announce(f"Trial {row['trial']} failed: {row['error']}")

    def _announce(self, message: str) -> None:
        say(message)
        rows = list(self._rows.values())
        running = any(row["status"] not in ("done", "failed") for row in rows)
        if running and not console.is_terminal:  # a log gets no live table
            console.print(trial_table(rows, self._metric))
