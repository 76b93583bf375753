"""No score is taken on a photo that the model was trained on."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import pytest
from PIL import Image

import rlcap
from rlcap.generators.saved import SavedModel
from rlcap.training.context import RunContext
from tests.commands import invoke

ENCODER = "resnet18.a1_in1k"
STORED = Path(__file__).parents[1] / "stored/v2"


@pytest.fixture(scope="module")
def reshuffled(scene_photos, tmp_path_factory):
    """The scenes renamed, resized and re-saved. Three training photos each join val and test."""
    folder = tmp_path_factory.mktemp("reshuffled")
    with (scene_photos / "captions.csv").open() as file:
        header, *rows = csv.reader(file)
    names = list(dict.fromkeys(row[0] for row in rows))
    moved = dict.fromkeys(names[:3], "val") | dict.fromkeys(names[3:6], "test")
    for number, name in enumerate(names):
        Image.open(scene_photos / name).resize((300, 300)).save(
            folder / f"{number}.jpg", quality=90
        )
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(header)
        table.writerows([f"{names.index(n)}.jpg", text, moved.get(n, s)] for n, text, s in rows)
    rlcap.prepare(folder, folder / "data", encoder=ENCODER)
    return folder


def test_eval_leaves_out_copies_of_training_photos(run, reshuffled, scene_data):
    done = invoke("eval", run / "model", "--data", reshuffled / "data", "--json")
    scores = json.loads(done.stdout)
    assert (scores["images"], scores["left_out"], scores["leaks_checked"]) == (8, 3, True)
    assert "Leaving out 3 of 11 photos" in done.stderr
    on_training = invoke("eval", run / "model", "--data", scene_data, "--split", "train")
    assert "trained on 48 of these photos" in on_training.stderr


def test_eval_takes_an_acceptance_set_and_judges_novelty_by_the_models_own_captions(
    run, scene_photos, scene_data, tmp_path
):
    rows = (scene_photos / "captions.csv").read_text().splitlines()
    held_out = [row.removesuffix(",test") for row in rows if row.endswith(",test")]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption", *held_out]))
    for name in {row.partition(",")[0] for row in held_out}:
        shutil.copy(scene_photos / name, tmp_path)
    before = sorted(tmp_path.iterdir())
    accepted, prepared = (rlcap.evaluate(run / "model", each) for each in (tmp_path, scene_data))
    assert (accepted["images"], accepted["novel"]) == (8, prepared["novel"])
    assert sorted(tmp_path.iterdir()) == before

    record = SavedModel.open(run / "model").record
    taught = rows[1].split(",")[1]
    assert record.novel_share([taught, taught.upper(), "A zebra.", "A"]) == 0.5


@pytest.mark.usefixtures("shared_ray")
def test_a_child_is_not_validated_or_scored_on_its_parents_photos(
    run, tiny_file, reshuffled, tmp_path
):
    data, schedule = reshuffled / "data", "{generator_pretrain_epochs: 0, adversarial_epochs: 0}"
    settings = [f"start_from={run / 'model'}", f"schedule={schedule}"]
    done = invoke("train", tiny_file, "--data", data, "--out", tmp_path, *settings)
    assert "Validation leaves out 3 photos" in done.stderr, done.output
    assert json.loads((tmp_path / "result.json").read_text())["validation_images"] == 8
    assert rlcap.evaluate(tmp_path / "model", data)["left_out"] == 3


def test_a_model_without_a_record_says_that_it_could_not_be_checked():
    done = invoke("eval", STORED / "model", "--data", STORED / "data", "--json")
    assert "could not be checked" in done.stderr
    assert json.loads(done.stdout)["leaks_checked"] is False


def test_no_process_of_a_run_reads_another_version_of_its_dataset(
    tiny, scene_data, reshuffled, tmp_path
):
    data = shutil.copytree(scene_data, tmp_path / "data")
    sent = pickle.dumps(RunContext(tiny({"data.path": str(data)})).checked())
    assert pickle.loads(sent).dataset.training_size == 48
    (data / "dataset.arrow").unlink()
    shutil.copy(reshuffled / "data/dataset.arrow", data)
    with pytest.raises(rlcap.UserError, match="was prepared again"):
        _ = pickle.loads(sent).data
