"""Folders as each released format version wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import rlcap

VERSIONS = pytest.mark.parametrize(
    "stored", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name
)


@VERSIONS
def test_a_stored_model_still_captions_a_stored_dataset(stored, tmp_path):
    assert rlcap.evaluate(stored / "model", stored / "data")["Bleu_1"] > 0.8
    rlcap.evaluate(stored / "model", stored / "data", beam=3, results=tmp_path / "results.json")
    captions = [entry["caption"] for entry in json.loads((tmp_path / "results.json").read_text())]
    assert captions == ["a red circle", "a red star", "a blue circle", "a blue star"]


@VERSIONS
@pytest.mark.usefixtures("shared_ray")
def test_a_stored_run_still_resumes(stored, tmp_path):
    run = shutil.copytree(stored / "unfinished-run", tmp_path / "run")
    before = json.loads((run / "history.json").read_text())
    rlcap.train(stored / "config.yaml", data=stored / "data", out=run)
    *kept, last = json.loads((run / "history.json").read_text())
    assert kept == before
    assert (last["stage"], last["epoch"], last["val/Bleu_1"]) == (
        "adversarial",
        2,
        pytest.approx(1),
    )
