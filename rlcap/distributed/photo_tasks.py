"""Runs a function on batches of photos, on a cluster's GPUs or else its CPUs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any

import ray
import torch

from rlcap.distributed.failures import translated_errors
from rlcap.distributed.nodes import usable_nodes
from rlcap.distributed.resources import actor_device
from rlcap.distributed.startup import ray_session
from rlcap.runtime.console import say
from rlcap.runtime.devices import configure_process
from rlcap.runtime.errors import UserError

_CPUS = 4  # of a task, which decodes its photos too
_MAX_IN_FLIGHT = 64  # batches


def map_on_cluster[Batch, Result](
    function: Callable[[Batch, torch.device], Result],
    batches: Callable[[str], Iterable[Batch]],
    address: str,
) -> Generator[Result]:
    """Yields the results in order. Ray repeats a task whose node is lost.

    `function` is sent to each node once, with the arguments that are bound to it. `batches` is told
    whether they go to a "cpu" or to "cuda".
    """
    with ray_session(address), translated_errors():
        if not (nodes := [node for node in usable_nodes() if node.cpus]):
            raise UserError("The cluster has no node with a CPU. Add one, or give --address local.")
        gpus = int(any(node.gpus for node in nodes))
        nodes = [node for node in nodes if node.gpus >= gpus]
        cpus = max(1, int(min(_CPUS, *(node.cpus / (node.gpus or 1) for node in nodes))))
        workers = int(sum(node.gpus or node.cpus // cpus for node in nodes))
        # By default a worker with a GPU ends after one task, and would load its networks for each.
        # These workers stay alive. Their own runtime_env keeps Ray from reusing one as a trial's
        # actor, which could then no longer choose its GPU.
        separate = {"env_vars": {"RLCAP_ENCODING": "1"}}
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=0, runtime_env=separate)(_run)
        say(f"Running on up to {workers} {'GPUs' if gpus else 'workers'} of the cluster")
        shared, pending = ray.put(function), deque[ray.ObjectRef]()
        for batch in batches("cuda" if gpus else "cpu"):
            pending.append(task.remote(shared, batch, cpus))
            if len(pending) > min(2 * workers, _MAX_IN_FLIGHT):
                yield ray.get(pending.popleft())
        yield from map(ray.get, pending)


def _run[Result](
    function: Callable[[Any, torch.device], Result], batch: Any, threads: int
) -> Result:
    configure_process(threads)
    return function(batch, actor_device())
