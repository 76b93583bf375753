import pytest

from rlcap.config_files import dump_config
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
