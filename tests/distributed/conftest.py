import pytest

from rlcap.distributed.algorithm_config import algorithm_options
from rlcap.distributed.resources import cluster_nodes, plan_resources
from rlcap.storage.folder import Folder
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import branch_points


@pytest.fixture(scope="session")
def algorithm(shared_ray, tiny, tmp_path_factory):
    """Builds the tiny config's Algorithm. Each call replaces the last one and reuses its actors."""

    def build(overrides=None, folder=None, lengths=None):
        config, folder = tiny(overrides), folder or tmp_path_factory.mktemp("run")
        plan = plan_resources(config.resources, cluster_nodes())
        points = branch_points(config, lengths or {})
        return shared_ray.algorithm(
            algorithm_options(RunContext(config), plan, Folder.at(folder), (), points)
        )

    return build
