from contextlib import contextmanager

import pytest

from rlcap.storage import Folder
from rlcap.training.algorithm import CaptionGAN
from rlcap.training.algorithm_config import algorithm_options
from rlcap.training.resources import cluster_nodes, plan_resources
from rlcap.training.startup import ray_session


@pytest.fixture(scope="module")
def algorithm(tiny, tmp_path_factory):
    """Builds the tiny config's Algorithm for the length of a block, on a Ray of this module's."""

    @contextmanager
    def build(overrides=None, folder=None):
        config, folder = tiny(overrides), folder or tmp_path_factory.mktemp("run")
        plan = plan_resources(config.resources, cluster_nodes())
        built = CaptionGAN(algorithm_options(config, plan, Folder.at(folder)))
        try:
            yield built
        finally:
            built.stop()

    with ray_session():
        yield build
