import csv
import logging
import os
import uuid
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import rlcap

settings.register_profile("rlcap", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("rlcap")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos, captions and scoring files."""
    folder = os.environ.get("RLCAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RLCAP_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def scene_photos(tmp_path_factory):
    """A folder of drawn scenes with a table of their captions and splits."""
    from rlcap.data.scenes import scenes

    folder = tmp_path_factory.mktemp("scene photos")
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for split, count in {"train": 48, "val": 8, "test": 8}.items():
            for scene in scenes()[split][:count]:
                scene.draw().save(folder / f"{scene.name}.png")
                table.writerows([f"{scene.name}.png", text, split] for text in scene.captions())
    return folder


@pytest.fixture(scope="session")
def scene_data(scene_photos, tmp_path_factory):
    """Those scenes, prepared with the smallest real encoder."""
    folder = tmp_path_factory.mktemp("scene data")
    rlcap.prepare(scene_photos, folder, encoder="timm/resnet18.a1_in1k")
    return folder


@pytest.fixture(scope="session")
def tiny(scene_data):
    """Makes a config of small networks and a short schedule, with some dotted keys changed."""
    from rlcap.config.files import load_config

    settings = {
        "data": {"path": str(scene_data)},
        "batch_size": 8,
        "generator": {
            "kind": "lstm",
            "embedding": 32,
            "hidden": 32,
            "dropout": 0.1,
            "max_length": 18,
        },
        "discriminator": {"embedding": 8, "filters": {1: 8, 3: 8}, "learning_rate": 0.01},
        "pretraining": {"learning_rate": 0.02},
        "schedule": {
            "generator_pretrain_epochs": 2,
            "discriminator_pretrain_epochs": 1,
            "adversarial_epochs": 2,
            "turn_batches": 4,
        },
        "resources": {"cpus": 1, "gpus": 0},
    }
    return lambda overrides=None: load_config(settings, overrides)


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    """Gives the pinned id of a tiny random model of a family. Each is saved once."""
    from rlcap.models.encoder_names import BaseModelId
    from rlcap.models.vlm.files import pin
    from tests.tiny_vlms import save_tiny_vlm

    @cache
    def of_family(family="idefics3"):
        return pin(BaseModelId(str(save_tiny_vlm(tmp_path_factory.mktemp(family), family))))

    return of_family


@pytest.fixture(params=["tree", "fixed shapes"])
def layout(request, monkeypatch):
    """Runs a test on the CPU's layout, and again on the one that GPUs use."""
    if request.param != "tree":
        monkeypatch.setattr("rlcap.runtime.devices._DYNAMIC_SHAPE_DEVICES", set())


@pytest.fixture(scope="session")
def _moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def aws(_moto, monkeypatch, tmp_path_factory):
    """Points every AWS client at moto's server on loopback, and at none of the user's files."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": _moto,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(aws, monkeypatch, tmp_path_factory):
    """The address of an empty bucket. What is fetched from it stays out of the user's cache."""
    import boto3
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("node cache")))
    boto3.Session().client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
    return f"s3://{name}"
