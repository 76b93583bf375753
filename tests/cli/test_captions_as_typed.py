"""A model writes what it was taught: the same spelling, and the whole caption."""

import csv
import json
import shutil

import pytest
from PIL import Image

import rlcap
from tests.commands import invoke

STORY = " It casts a soft shadow to the left, while the light falls from a window out of view."
CAPTIONS = {
    "red": "Ein roter Ball für 3,50 € im „Café Müller“ <end> und WH-1000XM5™, Größe 42½.",
    "blue": f"McDonald's <image> box isn't red!{STORY}{STORY.upper()}",
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two colours")
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for number in range(16):
            colour, photo = list(CAPTIONS)[number % 2], Image.new("RGB", (64, 64), "white")
            photo.paste(colour, (0, 0, 64, 32 + 2 * number))
            photo.save(folder / f"{colour} {number}.png")
            split = "train" if number % 8 < 6 else "val"
            table.writerow([f"{colour} {number}.png", CAPTIONS[colour], split])
    return folder


@pytest.fixture
def model(photos, build_once, shared_ray):
    def train(folder):
        rlcap.prepare(photos, folder / "data", encoder="resnet18.a1_in1k")
        settings = {
            "generator": {"embedding": 32, "hidden": 64, "dropout": 0},
            "pretraining.learning_rate": 0.02,
            "schedule": {"generator_pretrain_epochs": 1, "adversarial_epochs": 0},
            "schedule.epoch_images": 600,
            "reward.discriminator": 0,
            "resources": {"cpus": 1, "gpus": 0},
        }
        rlcap.train(settings, data=folder / "data", out=folder / "run")

    return build_once("as typed", train) / "run/model"


def test_an_lstm_writes_symbols_capitals_and_long_captions_as_typed(model, photos):
    done = invoke("caption", model, photos / "red 6.png", photos / "blue 7.png", "--json")
    assert [row["caption"] for row in json.loads(done.stdout)] == list(CAPTIONS.values())


def test_max_length_can_be_above_the_limit_that_the_model_was_trained_with(model, photos, tmp_path):
    manifest = shutil.copytree(model, tmp_path / "model") / "model.json"
    fields = json.loads(manifest.read_text(encoding="utf-8"))
    fields["generator"]["max_length"] = 20
    manifest.write_text(json.dumps(fields))
    captioner, photo = rlcap.Captioner.load(manifest.parent), photos / "blue 7.png"
    assert len(captioner.caption(photo, beam=1)[0].split()) <= 20
    assert captioner.caption(photo, beam=1, max_length=60) == [CAPTIONS["blue"]]


def test_overwritten_weights_are_refused(model, photos, tmp_path):
    weights = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    done = invoke("caption", weights.parent, photos / "red 6.png")
    assert (done.exit_code, "its checksum differs" in done.stderr) == (2, True), done.output
