"""All-reduce among a run's learners, over NCCL if each has a card of its own, and else over Gloo.

They find each other through Ray, since torch's and RLlib's rendezvous listen on every interface.
"""

import os
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from torch import Tensor

from rlcap.distributed import ray_internals
from rlcap.distributed.failures import WorkerLost
from rlcap.runtime.patching import environment
from rlcap.runtime.torch_internals import gloo_options

_RENDEZVOUS_SECONDS = 60
_TIMEOUT = timedelta(minutes=30)  # longer than any step; a killed peer is noticed at once
_NCCL_TIMEOUT = timedelta(minutes=2)  # for the transfer alone, once all learners have arrived
# A failure raises an error in the caller. By default, torch's watchdog would end the process.
_NCCL_SETTINGS = {
    "TORCH_NCCL_BLOCKING_WAIT": "1",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
}


def choose_backend(cards: Sequence[str]) -> str:
    """`cards` has each learner's GPU id, or "" for none. NCCL refuses two learners on one card."""
    return "nccl" if all(cards) and len(set(cards)) == len(cards) else "gloo"


class ProcessGroup:
    """All learners create it at the same time, with the same `name`."""

    def __init__(
        self, name: str, rank: int, world_size: int, device: torch.device | None = None
    ) -> None:
        self._store, host = _RayStore(name), ray.util.get_node_ip_address()
        self._store.set(f"card {rank}", f"id:{_card_of(device)}")
        cards = [self._store.get(f"card {n}").decode() for n in range(world_size)]
        self.backend = choose_backend([card.removeprefix("id:") for card in cards])
        try:
            options = gloo_options(host, _TIMEOUT)
            self._gloo: Any = dist.ProcessGroupGloo(self._store, rank, world_size, options)
            if self.backend == "nccl":
                self._nccl = _connect_nccl(self._store, rank, world_size, device, host)
                self._abort_nccl = weakref.finalize(self, self._nccl.abort)
        except RuntimeError as error:
            raise WorkerLost from error

    def all_reduce(self, values: Tensor) -> None:
        """Replaces `values` with their sum over the learners."""
        try:
            if self.backend == "gloo":
                self._gloo.allreduce([values]).wait()
                return
            # NCCL does not notice a dead peer, so the learners first meet over Gloo, which does.
            torch.cuda.synchronize(values.device)
            self._gloo.allreduce([torch.zeros(1)]).wait()
            self._nccl.allreduce([values]).wait(_NCCL_TIMEOUT)
        except RuntimeError as error:
            raise WorkerLost from error

    def leave(self) -> None:
        """Closes the sockets, which wakes the learners that wait for this one."""
        self._gloo = None
        if self.backend == "nccl":
            self._abort_nccl()


def _card_of(device: torch.device | None) -> str:
    """An id that differs between any two cards. Ray shows each actor its own as number 0."""
    if not (device and device.type == "cuda" and dist.is_nccl_available()):
        return ""
    return str(torch.cuda.get_device_properties(device).uuid)


def _connect_nccl(
    store: dist.Store, rank: int, world_size: int, device: torch.device | None, host: str
) -> Any:
    """NCCL listens on the interface that Ray uses, which is loopback for a private Ray."""
    with environment(**_NCCL_SETTINGS):
        for interface, addresses in psutil.net_if_addrs().items():
            if host in (each.address for each in addresses):
                os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
        options = dist.ProcessGroupNCCL.Options()
        group: Any = dist.ProcessGroupNCCL(store, rank, world_size, options)
        group.allreduce([torch.zeros(1, device=device)]).wait(_NCCL_TIMEOUT)  # this connects
    return group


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
