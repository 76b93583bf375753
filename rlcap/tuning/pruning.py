"""ASHA, on the epochs of adversarial training that G has had."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

_NEVER = 2**20  # epochs: a trial's own schedule ends it


class Pruner(ASHAScheduler):
    """Trials meet after `longest_round` epochs of G, twice that, and so on. The worse half stops.

    Pre-training counts as no progress, so no trial is stopped in it. Trials are compared by their
    best score so far, so the best model of all is never in a stopped one.
    """

    def __init__(self, longest_round: float, on_pruned: Callable[[Any], None]) -> None:
        super().__init__("progress", "best", "max", _NEVER * longest_round, longest_round, 2)
        self._on_pruned = on_pruned

    def recall(self, name: str, standings: list[dict[str, Any]]) -> None:
        """Counts a trial that ended before the search was resumed."""
        self.on_trial_add(None, trial := SimpleNamespace(trial_id=name))
        for standing in standings:
            super().on_trial_result(None, trial, standing)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Forgets its scores. If it is resumed, it reports them again under a new name."""
        for bracket in self._brackets:
            for _, scores in bracket._rungs:
                scores.pop(trial.trial_id, None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self._on_pruned(trial)
        return decision
