"""A cluster's running nodes, and whether torch can use the GPUs that Ray counts on them."""

from typing import Any

import ray
from ray.exceptions import GetTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlcap.distributed import ray_internals
from rlcap.distributed.placement import Node
from rlcap.distributed.resources import cluster_nodes
from rlcap.runtime.console import say
from rlcap.runtime.devices import gpu_problem, say_cpu_is_used
from rlcap.runtime.errors import UserError

_WORKER_START_MINUTES = 30


def usable_nodes(gpus: float | None = None) -> list[Node]:
    """The cluster's nodes, without their GPUs if torch cannot use one of them.

    `gpus` is what the user asked for. Ray counts a GPU even if torch is a CPU build, the driver is
    too old or the card is Apple's, and it could put an actor on any GPU that it counts.
    """
    nodes = cluster_nodes()
    if gpus == 0 or not any(node.gpus for node in nodes) or not (problem := _first_problem()):
        return nodes
    if gpus:
        raise UserError(f"resources.gpus is {gpus:g}, but {problem}. Set it to 0 to use the CPU.")
    say_cpu_is_used(problem)
    return [node._replace(gpus=0) for node in nodes]


def running_nodes(resource: str) -> list[dict[str, Any]]:
    """The nodes that have a CPU or a GPU. If there is none, it waits for the autoscaler's first."""

    def found() -> list[dict[str, Any]]:
        return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]

    if not found():
        say("Waiting for the cluster to start a worker.")
        task = ray.remote(num_cpus=1, num_gpus=int(resource == "GPU"))(lambda: None).remote()
        try:
            ray.get(task, timeout=60 * _WORKER_START_MINUTES)
        except GetTimeoutError:
            ray.cancel(task)
            raise UserError(
                f"The cluster started no worker with a {resource} in {_WORKER_START_MINUTES} "
                "minutes. `ray status` shows why, such as a quota or no spot capacity."
            ) from None
    return found()


def on_node(node: dict[str, Any]) -> dict[str, Any]:
    """Ray's options for a task that reserves nothing, and so runs on a busy node too."""
    strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


def _first_problem() -> str | None:
    if ray_internals.started_ray_here():
        return gpu_problem()
    probe = ray.remote(max_calls=1)(_problem_of_node)  # its process ends, which frees the card
    tasks = [probe.options(**on_node(node)).remote(node["NodeID"]) for node in running_nodes("GPU")]
    return next(filter(None, ray.get(tasks)), None)


def _problem_of_node(node_id: str) -> str | None:
    """Ray runs this elsewhere if that node was lost meanwhile."""
    problem = ray.get_runtime_context().get_node_id() == node_id and gpu_problem()
    return f"on {ray.util.get_node_ip_address()}, {problem}" if problem else None
