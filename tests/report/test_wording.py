import json
import re

import pytest

from rlcap.metrics.scorer import METRICS
from rlcap.report.pictures import learning_curves
from rlcap.report.terminal import print_result
from rlcap.report.wording import findings, trial_cells
from rlcap.storage.migrations import upgrade_result
from tests.commands import invoke
from tests.finished_runs import edit_json, finished_run
from tests.report.results import history, result, write


def trial(number, score, minutes, error=None):
    row = {"trial": number, "settings": {}, "status": "done", "score": score, "seconds": 6}
    lead = {"difference": 0.9 - score, "standard_error": error, "candidates": 4, "interval": [0, 1]}
    return row | {"seconds_alone": 60 * minutes} | ({"lead": lead} if error else {})


def search_findings(*trials):
    found = result(history(0.5, 0.9), trial=1, trials=[trial(1, 0.9, 8), *trials])
    return findings(upgrade_result(found), [])


@pytest.mark.parametrize(
    ("error", "outcome", "close"),
    [
        (0.01, "more than noise", False),
        (0.045, "within noise", False),
        (0.06, "within noise", True),
    ],
)
def test_a_lead_must_pass_the_widened_interval_and_a_cheaper_trial_the_plain(error, outcome, close):
    lead, *cheaper = search_findings(second := trial(2, 0.8, 2, error))
    assert lead.endswith(f"{outcome}.")
    assert "choosing the best of 4 epochs" in lead
    assert ["0.800 in 2.0 minutes, against 0.900 in 8.0" in c for c in cheaper] == [True] * close
    assert trial_cells([second], "CIDEr")[1][-1] == "2.0"


def test_trials_that_tie_with_the_winner_are_named_before_the_next_best():
    tie, lead, cheapest = search_findings(
        trial(2, 0.9, 9), trial(3, 0.5, 1, 0.01), trial(4, 0.9, 4)
    )
    assert tie.startswith("Trial 1 ties with trials 2 and 4")
    assert lead.startswith("The lead over trial 3, the next best")
    assert cheapest.startswith("Trial 4 is the cheapest")


def test_an_older_runs_gain_is_widened_for_its_rounds():
    gain = {"CIDEr": {"difference": 0.03, "interval": [0.005, 0.055]}}
    older = result(history(0.5, *[0.53] * 8), gain=gain)
    del older["decoding"]
    [sentence] = findings(upgrade_result(older), [])
    assert re.search(r"-0.005 to 0.065, .* best of 8 epochs .* within noise", sentence)


@pytest.fixture
def run(tmp_path):
    """It has a reward function, floors and a collapsed round, and decodes by consensus."""
    run, records = finished_run(tmp_path / "run", tmp_path), history(0.5, 0.6, 0.2, function=0.25)
    records[-1] |= {"collapsed": True, "generator/kl": 3.0}
    floors = {"nearest": 0.333, "untrained": 0.777}
    floors = {name: {f"val/{metric}": v for metric in METRICS} for name, v in floors.items()}
    write(run, history=records, result=result(records, floors=floors, decoding="consensus"))
    return run


def test_the_page_and_the_terminal_say_what_chose_the_model_and_what_it_beats(
    run, capsys, monkeypatch
):
    monkeypatch.setattr("rlcap.report.pictures.learning_curves", lambda *_: "")  # plots are slow
    assert invoke("report", run).exit_code == 0
    print_result(json.loads((run / "result.json").read_text()), str(run))
    for text in re.sub("<.*?>", " ", (run / "report.html").read_text()), capsys.readouterr().out:
        text = " ".join(text.split())
        for expected in (
            "with objective 0.850",
            "The choice followed your reward function: the objective is CIDEr plus",
            "The function gives the model 0.250",
            "nearest photo 0.333",
            "does not beat the captions of the untrained base: CIDEr 0.600 against 0.777",
            "vocabulary in round 2.",
            "by consensus, as the saved model does it. The learning curves are for beam search",
        ):
            assert expected in text
        assert "captions of the nearest" not in text


def test_the_curves_show_the_objectives_parts_and_mark_a_collapsed_epoch(run, monkeypatch):
    def describe(axes):
        return axes.get_title(), {line.get_label(): list(line.get_xdata()) for line in axes.lines}

    monkeypatch.setattr("rlcap.report.pictures._finished", describe)
    stored = (json.loads((run / f"{name}.json").read_text()) for name in ("history", "result"))
    plots = dict(learning_curves(*stored))
    assert plots["generator/kl"] == {"adversarial": [3]}
    for name in ("objective", "CIDEr", "function"):
        lines = plots[f"val/{name}, by beam search"]
        assert (lines["chosen"], lines["collapsed"]) == ([2], [3])


@pytest.mark.parametrize("field", ["base_metric", "model>val/function", "floors>nearest>val/CIDEr"])
def test_a_result_that_lacks_what_the_report_needs_is_refused(run, field):
    edit_json(run / "result.json", field)
    done = invoke("report", run)
    assert (done.exit_code, f"{field.replace('>', '.')} is missing" in done.output) == (2, True)
