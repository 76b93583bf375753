from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.pruning import replay
from rlcap.config.files import load_config
from rlcap.storage.folder import Folder
from rlcap.tuning.proposals import ListedProposals
from rlcap.tuning.pruning import Curve, cannot_catch_up
from rlcap.tuning.tracker import TrialTracker
from tests.report.results import epoch, history, result, write

LEADER = 0.60, 0.66, 0.70, 0.71, 0.73, 0.72, 0.73


def pruned_after(scores, leader=LEADER):
    """The round after which a trial stops, if it does."""
    curves = (Curve.of(history(*scores[: n + 1]), "CIDEr") for n in range(len(scores)))
    others, rounds = [Curve.of(history(*leader), "CIDEr")], len(scores) - 1
    return next((n for n, c in enumerate(curves) if cannot_catch_up(c, rounds, others)), None)


@pytest.mark.parametrize(
    ("scores", "stop"),
    [
        pytest.param([0.3] * 13, 4, id="flat and far behind"),
        pytest.param([0.3] * 2, None, id="nothing left to save"),
        pytest.param(np.linspace(0.3, 0.8, 13), None, id="slow but steady"),
        pytest.param([0.5, 0.4, 0.35, *np.linspace(0.4, 0.8, 10)], None, id="recovers from a dip"),
        pytest.param([0.725] * 13, None, id="within noise"),
        pytest.param([0.3, 0.35, 0.4, 0.45, *[0.5] * 9], 6, id="levels off"),
    ],
)
def test_only_a_trial_that_cannot_catch_up_is_pruned(scores, stop):
    assert pruned_after(scores) == stop


def test_nothing_is_pruned_until_the_noise_is_known():
    assert pruned_after([0.1, 0.1, 0.1], leader=[0.8, 0.9]) is None


def test_a_collapsed_epoch_leads_nobody():
    records = [*history(0.3, 0.31, 0.3), epoch("adversarial", 3, 0.9, collapsed=True)]
    assert Curve.of(records, "CIDEr").best == 0.31


def test_the_winner_survives_where_asha_keeps_the_quick_starters():
    rng, rounds = np.random.default_rng(0), np.arange(13)
    curves = [
        (start + gain * (1 - np.exp(-rounds / time)) + rng.normal(0, 0.004, 13)).tolist()
        for start in (0.4, 0.6)
        for gain, time in [(0.05, 1), (0.08, 2), (0.2, 12)]
    ]
    figures = replay(curves, searches=100)
    assert figures["asha_winner_survives"] < 0.8 < 0.97 < figures["rlcap_winner_survives"]
    assert figures["rlcap_rounds_saved"] > 0.1


def tracker_of(run, *histories, space=None, **settings):
    for number, records in enumerate(histories, 1):
        write(run / f"trials/{number}", history=records)
    config = load_config({"schedule.adversarial_epochs": 6} | settings)
    proposals = ListedProposals([{"seed": seed} for seed in range(len(histories))])
    return TrialTracker(Folder.at(run), proposals, config, space or {})


def test_a_failed_leader_frees_only_the_trials_that_it_alone_was_beating(tmp_path):
    tracker = tracker_of(tmp_path, history(*LEADER), history(*[0.5] * 3), history(*[0.1] * 3))
    for number in (2, 3):
        trial = SimpleNamespace(config={"folder": Folder.at(tmp_path / f"trials/{number}")})
        assert tracker.prune_if_behind(trial)
        tracker.on_trial_complete(0, [], trial)
    tracker.fail(1, "The loss is not finite.")
    assert tracker.to_resume == [2]
    assert [row["status"] for row in tracker.rows()] == ["failed", "waiting", "pruned"]
    assert [file.parent.name for file in tmp_path.glob("trials/*/pruned")] == ["3"]


def test_a_finished_trials_score_is_that_of_the_decoding_that_ships(tmp_path):
    write(tmp_path / "trials/1", result=result(history(0.5, 0.55), decoding="consensus"))
    [row] = tracker_of(tmp_path, history(0.5, 0.6)).rows()
    assert (row["score"], row["curve_score"]) == (0.55, 0.6)


@pytest.mark.parametrize(
    ("space", "function", "metric"),
    [
        ({"seed": [0]}, 0.25, "objective"),
        ({"reward.function_weight": [1, 9]}, 0.25, "CIDEr"),
        ({"reward": [{"function_weight": 9}]}, 0.25, "CIDEr"),
        pytest.param({"seed": [0]}, None, "CIDEr", id="begun without an objective"),
    ],
)
def test_trials_are_compared_by_the_objective_if_they_share_one(tmp_path, space, function, metric):
    records = history(0.25, 0.5, function=function)
    write(tmp_path / "trials/1", result=result(records))
    tracker = tracker_of(tmp_path, records, space=space, reward={"function": "json:loads"})
    assert (tracker.metric, tracker.rows()[0]["score"]) == (metric, records[1][f"val/{metric}"])


def test_a_trial_has_no_objective_until_its_first_round(tmp_path):
    tracker = tracker_of(tmp_path, history(0.25), reward={"function": "json:loads"})
    assert (tracker.metric, tracker.rows()[0]["score"]) == ("objective", None)
