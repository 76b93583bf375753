import pytest

from rlcap.distributed.algorithm import CaptionGAN
from rlcap.distributed.algorithm_config import algorithm_options
from rlcap.distributed.resources import cluster_nodes, plan_resources
from rlcap.distributed.startup import ray_session
from rlcap.storage.folder import Folder
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import branch_points


@pytest.fixture(scope="module")
def algorithm(tiny, tmp_path_factory):
    """Gives the tiny config's Algorithm, on a Ray of this module's.

    As in a search, each one takes over the processes of the last, unless it needs other resources.
    """
    last = []

    def build(overrides=None, folder=None, lengths=None):
        config, folder = tiny(overrides), folder or tmp_path_factory.mktemp("run")
        plan = plan_resources(config.resources, cluster_nodes())
        options = algorithm_options(
            RunContext(config), plan, Folder.at(folder), (), branch_points(config, lengths or {})
        )
        if last and last[0].config.plan != plan:
            last.pop().stop()
        if last:
            assert last[0].reset(options)
        else:
            last.append(CaptionGAN(options))
        return last[0]

    with ray_session():
        yield build
        last[0].stop()
