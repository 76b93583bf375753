"""Fails, with the name, when a new version of Ray drops a private part that rlcap uses."""

import inspect
import pkgutil
import re

import pytest

from rlcap.distributed import ray_internals

# Each module or class, and the private names that rlcap uses on it or on its instances.
USED = {
    "ray._private.worker": ["_global_node", "get_dashboard_url"],
    "ray._private.node:Node": ["head", "start_api_server", "start_monitor", "start_log_monitor"],
    "ray._private.services": [
        "get_ray_address_from_environment",
        "find_gcs_addresses",
        "start_api_server",
        "start_ray_process",
    ],
    "ray._private.services:find_gcs_addresses": ["cache_clear"],
    "ray._private.utils": ["read_ray_address"],
    "ray._private.ray_constants": ["RAY_ENABLE_UV_RUN_RUNTIME_ENV", "ENABLE_RAY_CLUSTER"],
    "ray.experimental.internal_kv": ["_internal_kv_put", "_internal_kv_get"],
    "ray.rllib.env.env_runner_group:EnvRunnerGroup": ["_worker_manager"],
    "ray.rllib.utils.actor_manager:FaultTolerantActorManager": ["actors", "clear"],
    "ray.rllib.algorithms.algorithm_config:AlgorithmConfig": ["_dont_auto_sync_env_runner_states"],
    "ray.rllib.core.learner.learner_group:LearnerGroup": ["_learner"],
    "ray.rllib.core.learner.learner:Learner": ["_module_spec"],
    "ray.rllib.algorithms.algorithm:Algorithm": ["_setup_logdir"],
    "ray.tune:Trainable": ["_iteration", "_logdir"],
}


@pytest.mark.parametrize(("owner", "names"), USED.items(), ids=list(USED))
def test_ray_still_has_the_private_names_that_rlcap_uses(owner, names):
    found = pkgutil.resolve_name(owner)
    for name in names:
        exists = hasattr(found, name) or re.search(rf"self\.{name}\b", inspect.getsource(found))
        assert exists, f"{owner} has no {name} any more. Update distributed/ray_internals.py."


def test_every_private_name_in_the_module_is_checked_above():
    used = set(re.findall(r"(?<!ray)\.(_[a-z]\w*)", inspect.getsource(ray_internals)))
    assert used
    assert used <= {name for names in USED.values() for name in names}
