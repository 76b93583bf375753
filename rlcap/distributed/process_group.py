"""Sums over a run's learners, by Gloo's ring.

torch's and RLlib's own rendezvous listens on every interface, so this one goes through Ray.
"""

import time
from datetime import timedelta

import ray
import torch.distributed as dist
from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put
from torch import Tensor

from rlcap.distributed.failures import WorkerLost

_MEETING_SECONDS = 60
_SILENCE = timedelta(minutes=30)  # longer than any step; a peer that is killed is noticed at once


class ProcessGroup:
    """Made with one `name` by every learner at once."""

    def __init__(self, name: str, rank: int, size: int) -> None:
        self.rank, self.size, self._store = rank, size, _RayStore(name)
        options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._devices = [dist.ProcessGroupGloo.create_device(ray.util.get_node_ip_address())]
        options._timeout = _SILENCE
        try:
            self._group = dist.ProcessGroupGloo(self._store, rank, size, options)
        except RuntimeError as error:
            raise WorkerLost from error

    def all_reduce(self, values: Tensor) -> None:
        try:
            self._group.allreduce([values]).wait()  # type: ignore[attr-defined]
        except RuntimeError as error:
            raise WorkerLost from error

    def leave(self) -> None:
        """Closes the sockets, which wakes the learners that wait for this one."""
        self.__dict__.pop("_group", None)


class _RayStore(dist.Store):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def set(self, key: str, value: str) -> None:
        _internal_kv_put(f"{self._name}/{key}", value)

    def get(self, key: str) -> bytes:
        end = time.monotonic() + _MEETING_SECONDS
        while (value := _internal_kv_get(f"{self._name}/{key}")) is None:
            if time.monotonic() > end:
                raise WorkerLost
            time.sleep(0.02)
        return value

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)
