import pytest

from rlcap.config.files import dump_config
from tests.commands import python


@pytest.fixture(scope="session")
def tiny_file(tiny, tmp_path_factory):
    file = tmp_path_factory.mktemp("config") / "tiny.yaml"
    file.write_text(dump_config(tiny({"schedule.generator_pretrain_epochs": 12})))
    return file


@pytest.fixture(scope="session")
def run(tiny_file, tmp_path_factory):
    """A finished `rlcap train`."""
    folder = tmp_path_factory.mktemp("a run")
    done = python("-m", "rlcap", "train", tiny_file, "--out", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="session")
def search(tiny_file, tmp_path_factory):
    """A finished `rlcap tune` of four trials that have much in common."""
    folder = tmp_path_factory.mktemp("a search")
    space = "{schedule.generator_pretrain_epochs: [8, 1], policy.learning_rate: [0.002, 1.0e-6]}"
    done = python("-m", "rlcap.tune", tiny_file, f"search.space={space}", "--out", folder)
    assert done.returncode == 0, done.stderr
    return folder
