"""The private parts of Ray that rlcap uses. A test checks that each of them still exists.

They are the reason why Ray is pinned to one minor version.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from ray._private import node, ray_constants, services, utils, worker
from ray.experimental import internal_kv

from rlcap.runtime.patching import replaced

# Ray Core


def started_ray_here() -> bool:
    """False if this process joined a cluster that was running already."""
    return worker._global_node.head


def dashboard_address() -> str | None:
    return worker.get_dashboard_url()


def resolve_auto_address() -> str:
    return services.get_ray_address_from_environment("auto", None)


def last_started_address() -> str | None:
    """HOST:PORT as the last `ray start` on this machine wrote it. That Ray may have ended."""
    return utils.read_ray_address()


def local_head_addresses() -> set[str]:
    """HOST:PORT of each Ray cluster that runs on this machine."""
    services.find_gcs_addresses.cache_clear()
    return set(services.find_gcs_addresses())


def constant_set_to(name: str, value: object) -> AbstractContextManager[None]:
    """Changes a setting that Ray read from the environment when it was imported."""
    return replaced(ray_constants, name, value)


def dashboard_start_wrapped(wrap: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Decorates the function that starts Ray's dashboard process."""
    return replaced(services, "start_api_server", wrap(services.start_api_server))


def process_environment(variables: dict[str, str]) -> AbstractContextManager[None]:
    """Sets environment variables for the processes that Ray starts, and for no others."""
    start = services.start_ray_process

    def start_with_variables(*args: Any, env_updates: dict | None = None, **kwargs: Any) -> Any:
        return start(*args, env_updates=(env_updates or {}) | variables, **kwargs)

    return replaced(services, "start_ray_process", start_with_variables)


@contextmanager
def without_monitoring() -> Iterator[None]:
    """Ray starts no dashboard server, autoscaler or log monitor. `ray.init` has no such option."""
    with ExitStack() as stack:
        for name in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(replaced(node.Node, name, lambda *args, **kwargs: None))
        yield


def kv_put(key: str, value: str | bytes) -> None:
    internal_kv._internal_kv_put(key, value)


def kv_get(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key)


# RLlib


def env_runner_actors(group: Any) -> list[Any]:
    return list(group._worker_manager.actors().values())


def kill_env_runners(group: Any) -> None:
    """`group.stop()` would ask each one to stop, and wait for any that is busy."""
    group._worker_manager.clear()


def disable_env_runner_sync(config: Any) -> None:
    config._dont_auto_sync_env_runner_states = True


def local_learner(group: Any) -> Any:
    return group._learner


def module_spec(learner: Any) -> Any:
    return learner._module_spec


# Tune


def set_iteration(trainable: Any, iteration: int) -> None:
    trainable._iteration = iteration


class NoLogFolder:
    """A mixin that stops a Trainable from creating a log folder in the user's home."""

    def _setup_logdir(self) -> None:
        self._logdir = tempfile.gettempdir()  # nothing is written there
