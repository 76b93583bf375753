"""`eval --baseline` and `--confidence`, with untrained tiny models of two encoders."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import rlcap
from rlcap.data.store import Dataset
from rlcap.data.training_record import file_hashes
from rlcap.generators.saved import SavedModel
from rlcap.models import encoder
from rlcap.storage.folder import Folder
from tests.api.test_exporting import save_model
from tests.commands import invoke


@pytest.fixture(scope="module")
def folder(scene_photos, tiny_vlm, tmp_path_factory):
    """An acceptance set of eight photos, its dataset, and two models."""
    folder = tmp_path_factory.mktemp("comparing")
    rows = (scene_photos / "captions.csv").read_text().splitlines()
    held_out = [row.removesuffix(",test") for row in rows if row.endswith(",test")]
    (folder / "photos").mkdir()
    (folder / "photos/captions.csv").write_text("\n".join(["image,caption", *held_out]))
    for name in {row.partition(",")[0] for row in held_out}:
        shutil.copy(scene_photos / name, folder / "photos")
    rlcap.prepare(folder / "photos", folder / "data", encoder=tiny_vlm().name, only_split="test")
    for name, family in {"ours": "idefics3", "theirs": "llava"}.items():
        save_model(tiny_vlm(family), folder / name, length_bonus=2)
    return folder


@pytest.fixture
def encoders(monkeypatch):
    """The name of each encoder that is loaded to encode photos."""
    names, load = [], encoder.load_encoder
    monkeypatch.setattr(encoder, "load_encoder", lambda *a: names.append(a[0]) or load(*a))
    return names


def test_a_comparison_is_what_score_makes_of_both_models_captions(folder, encoders):
    for name in ("ours", "theirs"):
        invoke("caption", folder / name, folder / "photos", "--out", folder / f"{name}.csv")
    for data, loaded in (("data", 1), ("photos", 2)):
        expected = rlcap.score(folder / "ours.csv", folder / data, baseline=folder / "theirs.csv")
        encoders.clear()
        models = folder / "ours", "--baseline", folder / "theirs"
        comparison = json.loads(invoke("eval", *models, "--data", folder / data, "--json").stdout)
        assert comparison["comparison"] == expected["comparison"]
        assert len(encoders) == loaded
    assert expected["comparison"]["Bleu_1"]["difference"] != 0


def test_models_of_one_encoder_share_its_features(folder, tiny_vlm, encoders):
    for data in ("data", "photos"):
        rlcap.evaluate(folder / "theirs", folder / data, baseline=tiny_vlm("llava").name, beam=1)
    assert encoders == [str(tiny_vlm("llava"))] * 2


def test_photos_that_either_model_trained_on_are_left_out(folder, tmp_path):
    for name, rows in {"ours": [0, 1], "theirs": [1, 2]}.items():
        saved, files = SavedModel.open(folder / name), file_hashes(Dataset(folder / "data"), rows)
        replace(saved, record=saved.record._replace(files=files)).save(Folder.at(tmp_path / name))
    scores = rlcap.evaluate(tmp_path / "ours", folder / "data", baseline=tmp_path / "theirs")
    assert (scores["images"], scores["left_out"]) == (5, 3)


def test_photos_that_are_gone_or_changed_are_named(folder, tiny_vlm, tmp_path):
    photos = shutil.copytree(folder / "photos", tmp_path / "photos")
    rlcap.prepare(photos, tmp_path / "data", encoder=tiny_vlm().name, only_split="test")
    first, second = sorted(photos.glob("*.png"))[:2]
    first.replace(second)
    with pytest.raises(rlcap.UserError, match="2 of 8 are gone or have changed") as error:
        rlcap.evaluate(folder / "ours", tmp_path / "data", baseline=folder / "theirs")
    assert f"{first}: No such file" in str(error.value)
    assert f"{second}: it has changed" in str(error.value)


def test_thirds_by_confidence_are_those_of_caption_and_score(folder):
    rows = json.loads(invoke("caption", folder / "ours", folder / "photos", "--json").stdout)
    each = rlcap.score(rows, folder / "photos", per_image=True)["per_image"]
    ciders = {row["image_id"]: row["CIDEr"] for row in each}
    ranked = [ciders[row["image"]] for row in sorted(rows, key=lambda row: row["confidence"])]
    thirds = rlcap.evaluate(folder / "ours", folder / "data", confidence=True)["by_confidence"]
    expected = [np.mean(part) for part in (ranked[:3], ranked[3:6], ranked[6:])]
    assert [third["CIDEr"] for third in thirds] == pytest.approx(expected)
    assert len(set(expected)) > 1
    table = invoke("eval", folder / "ours", "--data", folder / "data", "--confidence").stdout
    assert table.split()[-2:] == ["2", f"{expected[2]:.4f}"]
