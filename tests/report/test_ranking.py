import pytest

from rlcap.metrics.scorer import Scorer
from rlcap.report.ranking import effects, search_result
from rlcap.storage.folder import Folder
from tests.report.results import history, result, write


def test_a_settings_effect_is_the_gap_between_its_values_means():
    rows = [("a", 1, 0.1), ("a", 2, 0.3), ("b", 3, 0.3), ("b", 4, 0.5), ("a", 5, 0.8), ("b", 6, 1)]
    trials = [{"settings": {"kind": k, "size": n}, "score": score} for k, n, score in rows]
    assert list(effects(trials).items()) == [
        ("size", pytest.approx(0.7)),
        ("kind", pytest.approx(0.2)),
    ]


SCORER = Scorer([["a red square"], ["a blue circle"], ["two green stars"], ["one black line"]])
GOOD, BAD = ["a red square", "a blue circle", "two green stars", "a line"], ["a"] * 4


def ranked(folder, metric="CIDEr", decoding="beam"):
    """Trials 1 and 2 share their best epoch, 3 is worse, and 4 was pruned."""
    more = {"function": 0.5} if metric == "objective" else {}
    curves = [(0.5, 0.9, 0.8), (0.5, 0.9), (0.5, 0.6), (0.1, 0.2)]
    gain = {metric: {"difference": 0.4, "interval": [0.2, 0.6], "standard_error": 0.1}}
    rows = []
    for number, curve in enumerate(curves, 1):
        records, trial = history(*curve, **more), folder / f"trials/{number}"
        write(trial, history=records, captions=GOOD if number < 3 else BAD)
        if number < 4:
            own = result(records, gain=gain, decoding=decoding)
            write(trial, result=own, scores=[max(curve)] * 4)
        row = {"trial": number, "status": "done" if number < 4 else "pruned"}
        rows.append(row | {"score": max(curve), "epochs": len(curve)})
    return search_result(Folder.at(folder), rows, SCORER, metric)


def leads(found):
    return {trial["trial"]: trial["lead"] for trial in found["trials"] if "lead" in trial}


def test_a_searchs_tests_allow_for_every_distinct_epoch_of_its_trials(tmp_path):
    found = ranked(tmp_path)
    assert found["trial"] == 2
    assert found["gain"]["CIDEr"]["candidates"] == 4
    assert found["gain"]["CIDEr"]["interval"] == pytest.approx([0.150, 0.650], abs=1e-3)
    assert {number: lead["candidates"] for number, lead in leads(found).items()} == {3: 6, 4: 6}


def test_beam_captions_of_a_pruned_trial_are_not_compared_with_consensus(tmp_path):
    assert leads(ranked(tmp_path, decoding="consensus")).keys() == {3}


def test_a_lead_in_the_objective_comes_from_the_stored_scores(tmp_path):
    found = leads(ranked(tmp_path, "objective"))
    assert (found.keys(), found[3]["difference"]) == ({3}, pytest.approx(0.3))
