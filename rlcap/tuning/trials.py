"""A search: Ray Tune runs one trial for each schedule, while a table shows their progress."""

import io
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from typing import Any

from ray import tune
from rich.live import Live

from rlcap.config.files import load_config
from rlcap.distributed.algorithm import CaptionGAN
from rlcap.distributed.algorithm_config import algorithm_options
from rlcap.distributed.resources import ResourcePlan, cluster_nodes, trials_at_once
from rlcap.runtime.console import console
from rlcap.runtime.errors import UserError
from rlcap.runtime.patching import environment
from rlcap.storage.folder import Folder
from rlcap.storage.runs import ENDED, trial_folder
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import RewardCodeWatcher, branch_points
from rlcap.tuning.proposals import ListedProposals, OptunaProposals
from rlcap.tuning.space import TrialPlan, values_of
from rlcap.tuning.tracker import NotPickled, Pruner, TrialTracker

_TUNE_SETTINGS = {
    # Each trial writes its own curves, and resumes from its own checkpoint.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # With Tune's default limit of one, an autoscaler would add nodes one at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "16",
}


def run_trials(
    context: RunContext, trials: TrialPlan, plan: ResourcePlan, run: Folder
) -> tuple[list[dict[str, Any]], str, bool]:
    """Runs the trials that have not ended.

    Returns every trial's row, the metric that they are compared by, and whether time ran out.
    """
    config, search, (space, total, choices) = context.config, context.config.search, trials
    proposals = ListedProposals(choices) if choices else OptunaProposals(trials, config.seed, run)
    tracker = TrialTracker(run, proposals, config, space)
    points = branch_points(config, {key: values_of(values) or () for key, values in space.items()})
    watcher = RewardCodeWatcher()

    def options(number: int) -> dict[str, Any] | None:
        if (row := tracker.rows()[number - 1])["status"] in ENDED:
            return None
        try:
            settings = watcher.checked(load_config(config, row["settings"]))
        except UserError as error:  # values that Optuna combined, each valid by itself
            tracker.fail(number, str(error))
            return None
        return algorithm_options(
            context.with_config(settings), plan, trial_folder(run, number), space, points
        )

    stopper = _Stopper(search.minutes or math.inf, tracker, run)
    searcher = _Searcher(iter(proposals), tracker.to_resume, options)
    if searcher.has_work():
        tune_config = tune.TuneConfig(
            search_alg=searcher,
            scheduler=Pruner(tracker) if search.prune else None,
            num_samples=-1,
            # Propose only as many as can run, so that Optuna sees the earlier trials' scores.
            max_concurrent_trials=min(
                search.concurrent or 2**31, trials_at_once(plan, cluster_nodes())
            ),
            reuse_actors=True,
        )
        _fit(tune_config, run, tracker, stopper)
        run.check_lock()
    tracker.mark_stopped()
    rows = tracker.rows()
    if not any(row["status"] == "done" for row in rows):
        errors = [row["error"] for row in rows if "error" in row]
        if not errors:
            raise UserError(
                f"No trial's result reached {run}. Check that every node can write there."
            )
        raise UserError(f"No trial finished, and {len(errors)} failed. The first: {errors[0]}")
    tried = sum(row["status"] != "waiting" for row in rows)
    return rows, tracker.metric, tried < total and stopper.stop_all()


def _fit(
    tune_config: tune.TuneConfig, run: Folder, tracker: TrialTracker, stopper: tune.Stopper
) -> None:
    run_config = tune.RunConfig(
        name="tune",
        storage_path=run.path,
        storage_filesystem=run.filesystem,
        callbacks=[tracker],
        stop=stopper,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        verbose=0,
    )
    # The table reports a failed trial, and Tune keeps its traceback in RUN/tune.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    live = Live(get_renderable=tracker.table, console=console, transient=True)
    # Even when told to be silent, Tune prints a banner.
    with live, environment(**_TUNE_SETTINGS), redirect_stdout(io.StringIO()):
        tune.Tuner(CaptionGAN, tune_config=tune_config, run_config=run_config).fit()


class _Searcher(NotPickled, tune.search.Searcher):
    """Gives Tune the trials `to_resume`, then new ones. Skips those whose `options` is None."""

    def __init__(
        self, numbers: Iterator[int], to_resume: list[int], options: Callable[[int], dict | None]
    ) -> None:
        super().__init__(metric="best", mode="max")
        self._numbers, self._to_resume, self._options = numbers, to_resume, options
        self._next: dict | None = None
        self._running: set[str] = set()

    def has_work(self) -> bool:
        while not self._next and (
            number := self._to_resume.pop() if self._to_resume else next(self._numbers, 0)
        ):
            self._next = self._options(number)
        return bool(self._next)

    def suggest(self, trial_id: str) -> Any:
        if not self.has_work():
            return None if self._running else self.FINISHED  # a running trial may still fail
        self._running.add(trial_id)
        options, self._next = self._next, None
        return options

    def on_trial_complete(self, trial_id: str, *args: Any, **kwargs: Any) -> None:
        self._running.discard(trial_id)  # `TrialTracker` passes the outcome on


class _Stopper(NotPickled, tune.Stopper):
    """Stops the search if its lock is lost, or once its time is up and one trial is done."""

    def __init__(self, minutes: float, tracker: TrialTracker, run: Folder) -> None:
        self._end, self._tracker, self._run = time.monotonic() + 60 * minutes, tracker, run

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self._run.lost_lock:
            return True
        late = time.monotonic() > self._end
        return late and any(row["status"] == "done" for row in self._tracker.rows())
