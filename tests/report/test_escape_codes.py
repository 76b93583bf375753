"""Control characters in a user's text are shown as text, and never sent to the terminal."""

import json
import sys

import pytest
from click.testing import CliRunner

from rlcap.cli import main
from rlcap.report.terminal import print_experiment, print_result
from tests.finished_runs import finished_run

CODES = "x\x1b]0;title\x07\x9b2J"


def assert_shown_as_text(output):
    assert "\\x1b" in output
    assert not set(output) & set("\x1b\x07\x9b"), repr(output)


def on_a_terminal(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), color=True)


@pytest.mark.parametrize(
    "arguments",
    [
        [CODES],
        [f"--{CODES}"],
        ["report", CODES],
        ["report", "run", CODES],
        ["score", CODES, CODES],
        ["score", "--unit", CODES, "a", "b"],
        ["train", CODES, "--out", "run"],
        ["tune", f"{CODES}=1"],
        ["tune", f"seed={CODES}"],
        ["experiment", "--out", "run", "--epochs", CODES],
    ],
    ids=ascii,
)
def test_in_error_messages(arguments):
    done = on_a_terminal(*arguments)
    assert done.exit_code == 2
    assert_shown_as_text(done.output)


def test_in_the_traceback_of_an_unexpected_error(monkeypatch, capsys):
    def fail(run):
        raise RuntimeError(run)

    monkeypatch.setattr("rlcap.report.page.write_report", fail)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    error = on_a_terminal("report", CODES).exception
    sys.excepthook(type(error), error, error.__traceback__)
    assert_shown_as_text(capsys.readouterr().err)


def test_in_results_and_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rlcap.report.pictures.learning_curves", lambda *_: "")  # plots are slow
    run = finished_run(tmp_path / CODES, tmp_path, [f"{CODES}.png"])
    assert_shown_as_text(on_a_terminal("report", run).output)

    result = json.loads((run / "result.json").read_text())
    result["model"]["captions"] = result["examples"][0]["references"] = [CODES]
    trial = {"trial": 1, "settings": {CODES: CODES}, "status": "done", "score": 1, "seconds": 1}
    print_result(result | {"trial": 1, "trials": [trial]}, str(run))
    assert_shown_as_text(capsys.readouterr().out)

    examples = [{"path": CODES, "captions": {"GAN": CODES}}]
    print_experiment({"table": [{"model": CODES}], "examples": examples}, CODES)
    assert_shown_as_text(capsys.readouterr().out)


def test_in_the_warnings_of_score(tmp_path, caplog):
    captions = [{"image_id": name, "caption": "a dog"} for name in (CODES, "b", "c")]
    (tmp_path / "results").write_text(json.dumps(captions))
    captions[0]["is_rejected"] = True
    (tmp_path / "references").write_text(json.dumps({"annotations": captions}))
    done = on_a_terminal("score", tmp_path / "results", tmp_path / "references")
    output = done.output + "".join(caplog.messages)
    assert "title" in output
    assert not set(output) & set("\x1b\x07\x9b")
