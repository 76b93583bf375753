"""Folders as each released format version wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

import rlcap
from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel

AS_TYPED = ["A red circle.", "A red star.", "A blue circle.", "A blue star."]
VERSIONS = pytest.mark.parametrize(
    "stored", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name
)


@VERSIONS
def test_a_stored_model_still_captions_a_stored_dataset(stored, tmp_path):
    assert rlcap.evaluate(stored / "model", stored / "data")["Bleu_1"] > 0.8
    rlcap.evaluate(stored / "model", stored / "data", beam=3, results=tmp_path / "results.json")
    captions = [entry["caption"] for entry in json.loads((tmp_path / "results.json").read_text())]
    as_scored = [caption.lower().rstrip(".") for caption in AS_TYPED]
    assert captions == (as_scored if stored.name in ("v1", "v2") else AS_TYPED)


@pytest.mark.parametrize("version", ["v3", "v4"])
def test_a_stored_pretrained_model_still_captions_with_its_cached_base(
    version, tmp_path, monkeypatch
):
    stored = Path(__file__).parents[1] / "stored" / version / "pretrained"
    snapshot = tmp_path / "models--example--tiny-vlm/snapshots" / f"{1:040}"
    shutil.copytree(stored.parents[1] / "v3/pretrained/base", snapshot)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    results = tmp_path / "results.json"
    assert rlcap.evaluate(stored / "model", stored / "data", results=results)["leaks_checked"]
    assert [entry["caption"] for entry in json.loads(results.read_text())] == AS_TYPED


def test_version_4_keeps_its_rules_its_confidence_and_its_uncaptioned_photos():
    stored = Path(__file__).parents[1] / "stored/v4"
    model, dataset = SavedModel.open(stored / "model"), Dataset(stored / "data")
    assert (model.decoding.ban, model.decoding.max_characters) == (("green",), 40)
    assert model.confidence.familiarity
    assert (len(dataset.uncaptioned_rows), dataset.embeddings.shape) == (4, (len(dataset.table), 4))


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
