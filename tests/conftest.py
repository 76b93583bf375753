import csv
import logging
import os
import shutil
import uuid
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import rlcap
from tests.distributed.shared_ray import SharedRay

settings.register_profile("rlcap", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("rlcap")

_SHARED_RAY = SharedRay()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow(seconds): a long test, which is started early")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Runs slow tests first, then all that use the shared Ray, and then the rest.

    A worker takes one group at a time: a slow test, or the other tests of a file.
    """
    places, seconds = {}, Counter()
    for item in items:
        slow, shared = item.get_closest_marker("slow"), "shared_ray" in item.fixturenames
        file = item.nodeid.partition("::")[0]
        group = item.originalname if slow else f"{file}+ray" if shared else file
        item.add_marker(pytest.mark.xdist_group(group))
        places[item] = 1 if shared else 0 if slow else 2, group
        seconds[group] += slow.args[0] if slow else 3 if shared else 0
    items.sort(key=lambda item: (places[item][0], -seconds[places[item][1]], places[item][1]))


def pytest_runtest_setup(item):
    """A test that does not ask for the shared Ray finds none, and can start its own."""
    if "shared_ray" in item.fixturenames:
        _SHARED_RAY.start()
    else:
        _SHARED_RAY.stop()


def pytest_sessionfinish():
    _SHARED_RAY.stop()


@pytest.fixture(scope="session")
def shared_ray():
    """A running Ray for `rlcap.train`, `rlcap.search` and `invoke` in this process.

    Each `train` reuses the actors of the last one, if it asks for the same `resources`.
    The actors do not see a test's environment variables or working directory.
    """
    return _SHARED_RAY


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """`build_once(name, build)` gives a folder that `build(folder)` has filled.

    All xdist workers get the same folder, so tests must not change it.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def folder_for(name, build):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_for


@pytest.fixture
def two_threads():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real photos, captions and scoring files."""
    folder = os.environ.get("RLCAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RLCAP_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def scene_photos(build_once):
    """A folder of drawn scenes with a table of their captions and splits."""
    from rlcap.data.scenes import scenes

    def draw(folder):
        with (folder / "captions.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["image", "caption", "split"])
            for split, count in {"train": 48, "val": 8, "test": 8}.items():
                for scene in scenes()[split][:count]:
                    scene.draw().save(folder / f"{scene.name}.png")
                    table.writerows([f"{scene.name}.png", text, split] for text in scene.captions())

    return build_once("scene photos", draw)


@pytest.fixture(scope="session")
def scene_data(scene_photos, build_once):
    """Those scenes, prepared with the smallest real encoder."""
    return build_once(
        "scene data", lambda out: rlcap.prepare(scene_photos, out, encoder="timm/resnet18.a1_in1k")
    )


@pytest.fixture(scope="session")
def uncaptioned_scenes(build_once):
    """A folder of twelve other scenes."""
    from rlcap.data.scenes import scenes

    def draw(folder):
        for scene in scenes()["train"][48:60]:
            scene.draw().save(folder / f"{scene.name}.png")

    return build_once("uncaptioned scenes", draw)


@pytest.fixture(scope="session")
def tiny_siglip(build_once):
    from tests.tiny_vlms import save_tiny_siglip

    return build_once("tiny siglip", save_tiny_siglip)


@pytest.fixture(scope="session")
def grounded_scene_data(scene_photos, scene_data, uncaptioned_scenes, tiny_siglip, build_once):
    """`scene_data` with an image-text model, and with uncaptioned photos from row 64 on."""

    def prepare(out):
        shutil.copytree(scene_data, out, dirs_exist_ok=True)
        extras = {"uncaptioned": uncaptioned_scenes, "image_text_model": str(tiny_siglip)}
        rlcap.prepare(scene_photos, out, **extras)

    return build_once("grounded scene data", prepare)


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
            "max_length": 20,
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
def tiny_file(tiny, build_once):
    """The tiny config as a file, with enough pre-training to write real captions."""
    from rlcap.config.files import dump_config

    text = dump_config(tiny({"schedule.generator_pretrain_epochs": 12}))
    folder = build_once("tiny config", lambda folder: (folder / "tiny.yaml").write_text(text))
    return folder / "tiny.yaml"


@pytest.fixture(scope="session")
def run(tiny_file, build_once):
    """A finished `rlcap train`."""
    return build_once("a run", _command("train", tiny_file))


@pytest.fixture(scope="session")
def search(tiny_file, build_once):
    """A finished `rlcap tune` of four trials that share most of their epochs."""
    space = "{schedule.generator_pretrain_epochs: [8, 1], policy.learning_rate: [0.002, 1.0e-6]}"
    return build_once("a search", _command("tune", tiny_file, f"search.space={space}"))


def _command(*arguments):
    from tests.commands import invoke

    def write_to(folder):
        done = invoke(*arguments, "--out", folder)
        assert done.exit_code == 0, done.output

    return write_to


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


@pytest.fixture(scope="session")
def token_data(scene_photos, tiny_vlm, tmp_path_factory):
    """The scenes, prepared as a tiny SmolVLM's image tokens."""
    folder = tmp_path_factory.mktemp("image tokens")
    rlcap.prepare(scene_photos, folder, encoder=tiny_vlm().name)
    return folder


@pytest.fixture(params=["tree", "fixed shapes"])
def layout(request, monkeypatch):
    """Runs a test with the CPU's prefix tree, and again with the fixed shapes that GPUs use."""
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
    """The address of an empty bucket. Downloads from it go to a temporary cache folder."""
    import boto3
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("node cache")))
    boto3.Session().client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
    return f"s3://{name}"
