"""The pre-trained generator through the commands, on a tiny random SmolVLM."""

import json
import shutil

import pytest
import torch

import rlcap
from rlcap.data.store import Dataset
from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end, invoke
from tests.saved_models import evaluated, save_reranking
from tests.tiny_vlms import save_tiny_vlm

# A random base needs a much higher rate than a trained one.
SETTINGS = ["pretraining.learning_rate=0.02", "generator.rank=4", "resources={cpus: 1, gpus: 0}"]
SETTINGS += ["decoding.length_bonus=0.5"]  # it stays unsure of each word, so it ends early


@pytest.fixture(scope="module")
def base(build_once):
    return build_once("tiny base", save_tiny_vlm)


@pytest.fixture(scope="module")
def data(base, scene_photos, uncaptioned_scenes, tiny_siglip, build_once):
    def prepare(folder):
        extras = "--uncaptioned", uncaptioned_scenes, "--image-text-model", tiny_siglip
        done = invoke("prepare", scene_photos, "--out", folder, "--encoder", base, *extras)
        assert done.exit_code == 0, done.output

    return build_once("image tokens", prepare)


@pytest.fixture
def trained(data, build_once, shared_ray):
    def train(folder):
        done = invoke("train", "--data", data, "--out", folder, *SETTINGS)
        assert done.exit_code == 0, done.output
        assert "Training LoRA adapters" in done.stderr
        assert "This schedule will take about" in done.stderr
        assert "on this machine's CPU" in done.stderr

    return build_once("a pre-trained run", train)


def test_training_beats_the_base_and_saves_only_the_adapters(trained, data, base, scene_photos):
    model, history = trained / "model", history_of(Folder.at(trained))
    assert {record["stage"] for record in history} == {"pre-train G", "pre-train D", "adversarial"}
    scores, untrained = (rlcap.evaluate(each, data, split="val") for each in (model, base))
    result = json.loads((trained / "result.json").read_text())
    assert scores["CIDEr"] == pytest.approx(result["score"])
    assert result["score"] >= max(record.get("val/CIDEr", 0) for record in history)
    assert scores["Bleu_1"] > untrained["Bleu_1"] + 0.3
    floors = result["floors"]
    assert floors["untrained"]["val/Bleu_1"] == pytest.approx(untrained["Bleu_1"], abs=0.1)
    assert floors["nearest"]["val/Bleu_1"] > 0.4
    last = history[-1]
    assert last["reward/match_scale"] > 0 < last["generator/entropy"]
    assert abs(last["generator/kl"]) < 0.2 > last["generator/clipped"]

    names = {file.name for file in model.iterdir()}
    assert {"adapter_model.safetensors", "adapter_config.json", "discriminator.safetensors"} < names
    learner = torch.load(trained / "checkpoint.pt")["learner"]
    assert all("lora_" in name for part in ("generator", "average") for name in learner[part])

    stored = evaluated(model, data)
    photos = [scene_photos / name for name in stored]
    rows = json.loads(invoke("caption", model, *photos, "--json").stdout)
    assert [row["caption"] for row in rows] == list(stored.values())
    assert all(caption[0].isupper() for caption in stored.values())


@pytest.mark.parametrize(
    "options",
    [
        ["--method", "consensus"],
        ["--top-p", 0.9, "--count", 2],
        ["--beam", 2],
    ],
)
def test_every_way_to_decode_keeps_a_limit_in_words(trained, scene_photos, options):
    photo = min(scene_photos.glob("*.png"))
    done = invoke("caption", trained / "model", photo, *options, "--max-length", 4, "--json")
    lengths = [len(row["caption"].split()) for row in json.loads(done.stdout)]
    assert 1 <= min(lengths) <= max(lengths) <= 4


def test_reranking_gives_the_same_captions_from_photos_as_from_the_dataset(
    trained, data, scene_photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("rlcap.generators.reranking.MATCH_WEIGHT", 1e4)  # so that it decides
    model = save_reranking(trained / "model", Dataset(data).image_text_model, tmp_path / "model")
    stored = evaluated(model, data)
    captioner, photos = rlcap.Captioner.load(model), [scene_photos / name for name in stored]
    assert captioner.caption(photos) == list(stored.values()) != captioner.caption(photos, beam=8)
    short = captioner.caption(photos, max_length=4)
    assert max(len(caption.split()) for caption in short) <= 4
    assert short == list(evaluated(model, data, max_length=4).values()) != list(stored.values())


def test_a_run_starts_from_a_models_adapters_and_an_lstm_takes_the_same_data(
    trained, data, tmp_path
):
    short = {"schedule": {"generator_pretrain_epochs": 1, "adversarial_epochs": 0}}
    short |= {"decoding.length_bonus": 0.5}  # as in SETTINGS
    short |= {"reward.discriminator": 0, "resources": {"cpus": 1, "gpus": 0}}
    rlcap.train({"start_from": str(trained / "model"), **short}, data=data, out=tmp_path / "child")
    start = history_of(Folder.at(tmp_path / "child"))[0]
    provenance = json.loads((trained / "model/model.json").read_text())["provenance"]
    assert start["val/CIDEr"] == provenance["beam_validation"]["val/CIDEr"]

    rlcap.train("quick", data=data, out=tmp_path / "lstm", overrides=short)
    generator = json.loads((tmp_path / "lstm/model/model.json").read_text())["generator"]
    assert (generator["kind"], generator["grid_shape"]) == ("lstm", [4, 32])


def test_the_environment_takes_the_models_own_tokens(trained, data):
    env = rlcap.make_env(data, trained / "model")
    env.reset(seed=0)
    steps = [env.step(token) for token in [*env.tokenizer.encode(["A big red star."])[0], 0]]
    assert env.tokenizer.decode([steps[-1][0]["tokens"]]) == ["A big red star."]
    assert 0 == steps[-2][1] < steps[-1][1] < 1


def test_another_base_under_the_same_name_is_refused(trained, data, tmp_path):
    model = shutil.copytree(trained / "model", tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["generator"]["base"]["name"] = str(save_tiny_vlm(tmp_path / "other", seed=1))
    (model / "model.json").write_text(json.dumps(manifest))
    done = invoke("eval", model, "--data", data)
    assert (done.exit_code, "checksum differs" in done.stderr) == (2, True), done.output


@pytest.mark.slow(40)
def test_a_killed_run_resumes_to_the_same_weights(trained, data, tmp_path):
    arguments = ["train", "--data", data, "--out", tmp_path, *SETTINGS]
    with Running(*arguments) as command:
        command.until(lambda: len(history_of(Folder.at(tmp_path))) >= 2)
    assert not (tmp_path / "result.json").exists()
    done = invoke(*arguments)
    assert done.exit_code == 0, done.output
    assert "The rest of this schedule will take about" in done.stderr
    assert_same_end(tmp_path, trained)
