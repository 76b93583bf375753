"""Folders as each released format version wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from huggingface_hub import constants

import rlcap
from rlcap.api.library import _fingerprint
from rlcap.api.runs import resolve_settings
from rlcap.config.files import read_settings
from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.storage.folder import Folder
from rlcap.storage.migrations import upgrade_checkpoint
from rlcap.training.checkpoints import load_checkpoint

AS_TYPED = ["A red circle.", "A red star.", "A blue circle.", "A blue star."]
STORED = Path(__file__).parents[1] / "stored"


def versions_with(name):
    """A version has a sample only of what it changed."""
    folders = sorted(path.parent for path in STORED.glob(f"*/{name}"))
    return pytest.mark.parametrize("stored", folders, ids=lambda path: path.name)


def inputs_of(stored):
    """The folder with the dataset and the config that a sample was trained on."""
    return stored if (stored / "data").exists() else STORED / "v4"


@versions_with("model")
def test_a_stored_model_still_captions_a_stored_dataset(stored, tmp_path):
    model, data = stored / "model", inputs_of(stored) / "data"
    assert rlcap.evaluate(model, data)["Bleu_1"] > 0.8
    assert SavedModel.open(model).decoding.samples == (48 if stored.name < "v5" else 32)
    rlcap.evaluate(model, data, beam=3, results=tmp_path / "results.json")
    captions = [entry["caption"] for entry in json.loads((tmp_path / "results.json").read_text())]
    as_scored = [caption.lower().rstrip(".") for caption in AS_TYPED]
    assert captions == (as_scored if stored.name in ("v1", "v2") else AS_TYPED)


@pytest.mark.parametrize("version", ["v3", "v4"])
def test_a_stored_pretrained_model_still_captions_with_its_cached_base(
    version, tmp_path, monkeypatch
):
    stored = STORED / version / "pretrained"
    snapshot = tmp_path / "models--example--tiny-vlm/snapshots" / f"{1:040}"
    shutil.copytree(stored.parents[1] / "v3/pretrained/base", snapshot)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    results = tmp_path / "results.json"
    assert rlcap.evaluate(stored / "model", stored / "data", results=results)["leaks_checked"]
    assert [entry["caption"] for entry in json.loads(results.read_text())] == AS_TYPED


def test_version_4_keeps_its_rules_its_confidence_and_its_uncaptioned_photos():
    stored = STORED / "v4"
    model, dataset = SavedModel.open(stored / "model"), Dataset(stored / "data")
    assert (model.decoding.ban, model.decoding.max_characters) == (("green",), 40)
    assert model.confidence.familiarity
    assert (len(dataset.uncaptioned_rows), dataset.embeddings.shape) == (4, (len(dataset.table), 4))


def test_a_model_reranks_with_its_own_image_text_model_from_version_6_on():
    older, newer = (SavedModel.open(STORED / name / "model").reranker for name in ("v5", "v6"))
    assert older == "siglip:google/siglip2-base-patch16-224"
    assert newer == Dataset(STORED / "v4/data").image_text_model


def test_a_dataset_has_word_embeddings_and_an_lstm_uses_them_from_version_7_on():
    embedded = Dataset(STORED / "v7/data").embedded_words()
    assert (embedded["red"].tolist(), len(embedded)) == ([1, 0, 0, 0], 5)
    models = (SavedModel.open(STORED / name / "model") for name in ("v6", "v7"))
    older, newer = (each.frozen_generator(torch.device("cpu")).word_match for each in models)
    assert older is None
    assert newer.words.any()


def test_a_run_of_version_6_goes_on_without_the_word_match():
    run, inputs = Folder.at(STORED / "v6/unfinished-run"), STORED / "v7"
    resumed, _ = resolve_settings(run, inputs / "config.yaml", {}, inputs / "data")
    assert not resumed.generator.word_match


def test_a_run_of_version_4_keeps_its_match_and_its_consensus(tmp_path):
    run, stored = Folder.at(STORED / "v4/unfinished-run"), STORED / "v4"
    assert "reward.match_centering" not in run.read_json("run.json")
    recipe = {"flickr8k": read_settings("flickr8k") | {"reward.match_centering": 0.5}}
    with patch("rlcap.api.recipes.read_settings", lambda *x: recipe.get(x[0]) or read_settings(*x)):
        resumed, new = (
            resolve_settings(folder, stored / "config.yaml", {}, stored / "data")[0]
            for folder in (run, Folder.at(tmp_path))
        )
    assert (resumed.reward.match_centering, new.reward.match_centering) == (0, 0.5)
    assert (resumed.decoding.samples, new.decoding.samples) == (48, 32)


@pytest.mark.parametrize(("kind", "steps"), [("lstm", 2000), ("vlm", 80)])
def test_a_position_within_an_epoch_counts_steps_from_version_8_on(kind, steps):
    older, newer = (
        load_checkpoint(Folder.at(STORED / name / "unfinished-run")) for name in ("v7", "v8")
    )
    totals = newer["position"][1]
    older["within_epoch"] = 2, totals
    assert upgrade_checkpoint(older, kind)["position"] == (steps, totals)
    assert upgrade_checkpoint(newer, kind)["position"] == (1, totals)


@versions_with("unfinished-run")
@pytest.mark.usefixtures("shared_ray")
def test_a_stored_run_still_resumes(stored, tmp_path):
    run = shutil.copytree(stored / "unfinished-run", tmp_path / "run")
    before = json.loads((run / "history.json").read_text())
    inputs = inputs_of(stored)
    rlcap.train(inputs / "config.yaml", data=inputs / "data", out=run)
    *kept, last = json.loads((run / "history.json").read_text())
    assert kept == before
    assert (last["stage"], last["epoch"], last["val/Bleu_1"]) == (
        "adversarial",
        2,
        pytest.approx(1),
    )


def test_a_library_that_version_4_captioned_is_not_captioned_again():
    model = SavedModel.open(STORED / "v4/model")
    assert _fingerprint(model, model.decoding).startswith("25e121ccf7ba10a8")
    assert _fingerprint(model, model.decoding.updated(samples=8)) != _fingerprint(
        model, model.decoding
    )
