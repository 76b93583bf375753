import json
import shutil

import pytest

import rlcap
from rlcap.config.files import load_config
from rlcap.report.wording import verdict
from rlcap.storage.folder import Folder
from rlcap.storage.formats import RUN
from tests.commands import invoke, python


def modification_times(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("[!.]*") if file.is_file()}


@pytest.fixture
def own_run(run, tmp_path_factory):
    """A copy of the finished run, which a test may lock."""
    return shutil.copytree(run, tmp_path_factory.mktemp("copy") / "run")


def test_the_saved_models_are_the_best_on_validation(run, scene_data, tiny_file):
    """Beam search chooses among a stage's epochs, and the model's own decoding between stages."""
    history, result = (json.loads((run / f"{n}.json").read_text()) for n in ("history", "result"))
    for name, stage in (("model", result["model"]["stage"]), ("pretrained", "pre-train G")):
        best = max(record["val/CIDEr"] for record in history if record["stage"] == stage)
        scores = rlcap.evaluate(run / name, scene_data, split="val", method="beam")
        assert scores["CIDEr"] == pytest.approx(best)
        weights = ("model", "discriminator", "trained_on", "confidence")
        files = {"model.json", *(f"{name}.safetensors" for name in weights)}
        assert {file.name for file in (run / name).iterdir()} == files
        assert str(scene_data) not in (run / name / "model.json").read_text()
    assert best > history[0]["val/CIDEr"] + 0.5
    as_shipped = rlcap.evaluate(run / "model", scene_data, split="val")["CIDEr"]
    assert result["score"] == pytest.approx(as_shipped)
    assert as_shipped >= rlcap.evaluate(run / "pretrained", scene_data, split="val")["CIDEr"]
    assert load_config(run / "best.yaml") == load_config(tiny_file)


def test_a_run_says_when_adversarial_training_gained_nothing(run):
    result = json.loads((run / "result.json").read_text())
    assert "never beat it" in verdict(result | {"model": result["pretrained"]})
    assert "Pre-training alone" in verdict(result | {"model": {"stage": "adversarial", "epoch": 1}})


def test_repeating_a_finished_run_does_no_work(own_run, tiny_file, monkeypatch):
    run = own_run
    monkeypatch.setattr("rlcap.api.runs.ray_session", None)
    before = modification_times(run)
    done = invoke("train", tiny_file, "--out", run, "resources.cpus=2")
    assert done.exit_code == 0, done.output
    assert "The best model is" in done.stdout
    assert modification_times(run) == before


@pytest.mark.usefixtures("shared_ray")
def test_training_starts_from_a_model_and_adds_the_new_words(run, scene_photos, tmp_path):
    table = (scene_photos / "captions.csv").read_text()
    (tmp_path / "new.csv").write_text(table.replace("There is", "Behold"))
    data, out = tmp_path / "data", tmp_path / "run"
    rlcap.prepare(tmp_path / "new.csv", data, images=scene_photos, encoder="resnet18.a1_in1k")
    settings = {
        "start_from": str(run / "model"),
        "generator.max_length": 18,
        "resources": {"cpus": 1, "gpus": 0},
        "schedule": {"generator_pretrain_epochs": 1, "adversarial_epochs": 0},
    }
    rlcap.train(settings, data=data, out=out)
    old, new = (json.loads((each / "model/model.json").read_text()) for each in (run, out))
    assert new["vocabulary"] == [*old["vocabulary"], "behold"]
    assert new["generator"]["hidden"] == 32
    start, trained, *_ = json.loads((out / "history.json").read_text())
    before = rlcap.evaluate(run / "model", data, split="val", method="beam")["CIDEr"]
    assert start["val/CIDEr"] == pytest.approx(before)
    from_scratch = json.loads((run / "history.json").read_text())[0]
    assert trained["generator/likelihood_loss"] < 0.8 * from_scratch["generator/likelihood_loss"]


def test_mistakes_end_with_status_2_and_change_nothing(own_run, tiny_file, scene_photos, tmp_path):
    run = own_run
    (tmp_path / "thesis.txt").write_text("mine")
    other = tmp_path / "other data"
    rlcap.prepare(scene_photos, other, encoder="resnet18.a1_in1k", subset=(8, 2))
    before, new = modification_times(run), tmp_path / "new"
    for arguments, message in [
        ([tiny_file, "--out", run, "seed=1"], "seed was 0 and is now 1"),
        ([tiny_file, "--out", run, "--data", other], "different run: dataset was"),
        ([tiny_file, "--out", tmp_path], "holds other files"),
        ([tiny_file, "--out", new, "--data", scene_photos], "not an rlcap dataset"),
        ([tiny_file, "--out", new, "min_count=9999"], "Lower min_count"),
        ([tiny_file, "--out", new, "reward.function=absent:f"], "cannot be imported"),
        (["--out", new], "Give --data"),
        (["quik", "--out", new], "coco, flickr8k, paper, quick"),
        (["quick", "--out", "s4://bucket/run"], "cannot be used as storage"),
    ]:
        done = invoke("train", *arguments)
        assert (done.exit_code, message in done.stderr) == (2, True), done.output
    with Folder.at(run).claim(RUN):
        assert "Another process" in invoke("train", tiny_file, "--out", run).stderr
    assert modification_times(run) == before
    assert not new.exists()


@pytest.mark.usefixtures("shared_ray")
def test_the_coco_config_runs_on_cocos_layout(shared_data, tmp_path):
    source = tmp_path / "coco"
    shutil.copytree(shared_data / "coco-sample", source)
    overrides = {
        "data": {"source": str(source), "encoder": "resnet18.a1_in1k"},
        "schedule": {"generator_pretrain_epochs": 1, "adversarial_epochs": 1},
        "decoding.method": "beam",
        "resources": {"cpus": 1, "gpus": 0},
    }
    rlcap.train("coco", out=tmp_path / "run", overrides=overrides)
    results = tmp_path / "results.json"
    scores = rlcap.evaluate(tmp_path / "run/model", tmp_path / "run/data", results=results)
    assert all(isinstance(entry["image_id"], int) for entry in json.loads(results.read_text()))
    official = rlcap.score(results, source / "annotations/captions_val2017.json")
    assert (scores["CIDEr"], scores["images"]) == (pytest.approx(official["CIDEr"]), 25)


@pytest.mark.slow(20)
def test_a_users_reward_from_the_working_directory_is_learnt_and_shipped(tiny_file, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def short(captions, photos):\n"
        "    assert all(photo.path.endswith(photo.id) and photo.references for photo in photos)\n"
        "    return [-len(caption.split()) for caption in captions]\n"
    )
    settings = [
        "reward={function: mine:short, discriminator: 0, cider: 0}",
        "schedule.generator_pretrain_epochs=3",
        "policy.learning_rate=0.01",
    ]
    # -P leaves the working directory off the path, as the `rlcap` script does.
    done = python("-P", "-m", "rlcap", "train", tiny_file, "--out", "run", *settings, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    history = json.loads((tmp_path / "run/history.json").read_text())
    first, last = (record["generator/reward"] for record in history[3:])
    assert first + 4 < last <= 0
    result = json.loads((tmp_path / "run/result.json").read_text())
    model, pretrained = result["model"], result["pretrained"]
    assert (result["metric"], model["stage"]) == ("objective", "adversarial")
    assert model["val/function"] > pretrained["val/function"]
    assert result["score"] == pytest.approx(model["val/CIDEr"] + model["val/function"])
    assert "function" in done.stdout


@pytest.mark.usefixtures("shared_ray")
def test_the_papers_experiment_scores_both_arms_from_one_generator(tiny_file, tmp_path):
    short = ["schedule={generator_pretrain_epochs: 3, epoch_images: 16}", "--epochs", "3,1"]
    done = invoke("experiment", tiny_file, "--out", tmp_path, *short)
    assert done.exit_code == 0, done.output
    start, *rows = json.loads((tmp_path / "result.json").read_text())["table"]
    for arm, name, stage in (
        ("likelihood", "CNN+RNN", "pre-train G"),
        ("gan", "GAN", "adversarial"),
    ):
        first, *history = json.loads((tmp_path / arm / "history.json").read_text())
        scores = [record["val/CIDEr"] for record in history if record["stage"] == stage]
        assert first["val/CIDEr"] == start["CIDEr"]
        found = {row["epochs"]: row["CIDEr"] for row in rows if row["model"] == name}
        assert (found, len(scores)) == ({1: scores[0], 3: scores[2]}, 3)
        assert f"{scores[2]:.3f}" in done.stdout
    assert (tmp_path / "report.html").read_text().count("<figure>") == 8
