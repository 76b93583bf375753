"""All-reduce among a run's learners, over Gloo.

They find each other through Ray, since torch's and RLlib's rendezvous listen on every interface.
"""

import time
from datetime import timedelta

import ray
import torch.distributed as dist
from torch import Tensor

from rlcap.distributed import ray_internals
from rlcap.distributed.failures import WorkerLost
from rlcap.runtime.torch_internals import gloo_options

_RENDEZVOUS_SECONDS = 60
_TIMEOUT = timedelta(minutes=30)  # longer than any step; a killed peer is noticed at once


class ProcessGroup:
    """All learners create it at the same time, with the same `name`."""

    def __init__(self, name: str, rank: int, world_size: int) -> None:
        self._store = _RayStore(name)
        options = gloo_options(ray.util.get_node_ip_address(), _TIMEOUT)
        try:
            self._group = dist.ProcessGroupGloo(self._store, rank, world_size, options)
        except RuntimeError as error:
            raise WorkerLost from error

    def all_reduce(self, values: Tensor) -> None:
        """Replaces `values` with their sum over the learners."""
        try:
            self._group.allreduce([values]).wait()  # type: ignore[attr-defined]
        except RuntimeError as error:
            raise WorkerLost from error

    def leave(self) -> None:
        """Closes the sockets, which wakes the learners that wait for this one."""
        self.__dict__.pop("_group", None)


class _RayStore(dist.Store):
    """torch's key-value store for the rendezvous, kept in Ray's head."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def set(self, key: str, value: str) -> None:
        ray_internals.kv_put(f"{self._name}/{key}", value)

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + _RENDEZVOUS_SECONDS
        while (value := ray_internals.kv_get(f"{self._name}/{key}")) is None:
            if time.monotonic() > deadline:
                raise WorkerLost
            time.sleep(0.02)
        return value

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)
