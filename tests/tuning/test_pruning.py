from types import SimpleNamespace

from rlcap.tuning.pruning import Pruner


def test_a_failed_trials_scores_are_not_used_for_pruning():
    def report(name, best):
        pruner.on_trial_add(None, trial := SimpleNamespace(trial_id=name))
        pruner.on_trial_result(None, trial, {"progress": 1, "best": best})
        return trial

    pruned = []
    pruner = Pruner(1, lambda trial: pruned.append(trial.trial_id))
    pruner.on_trial_error(None, report("lost", 0.9))
    report("first", 0.5)
    report("behind", 0.4)
    assert pruned == ["behind"]
