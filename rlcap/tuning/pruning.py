"""Early stopping of trials with ASHA. Progress is counted in G's adversarial epochs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from rlcap.distributed import ray_internals

_NO_LIMIT = 2**20  # on ASHA's epochs, since a trial's own schedule ends it


class Pruner(ASHAScheduler):
    """Compares trials after `longest_round` epochs, twice that, and so on. The worse half stops.

    Pre-training counts as no progress, so no trial is stopped in it. Trials are compared by their
    best score so far, so the best model of all is never in a stopped one.
    """

    def __init__(self, longest_round: float, on_pruned: Callable[[Any], None]) -> None:
        super().__init__("progress", "best", "max", _NO_LIMIT * longest_round, longest_round, 2)
        self._on_pruned = on_pruned

    def replay(self, name: str, results: list[dict[str, Any]]) -> None:
        """Adds the results of a trial that ended before the search was resumed."""
        self.on_trial_add(None, trial := SimpleNamespace(trial_id=name))
        for result in results:
            super().on_trial_result(None, trial, result)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Forgets the trial's scores. If it is resumed, it reports them again under a new id."""
        ray_internals.forget_trial(self, trial.trial_id)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self._on_pruned(trial)
        return decision
