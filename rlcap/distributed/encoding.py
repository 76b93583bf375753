"""Encodes photos on a cluster's GPUs, or else its CPUs. Each task is sent its photos' bytes."""

from collections import deque
from collections.abc import Generator, Sequence
from functools import cache
from pathlib import Path

import ray

from rlcap.data.embedded import read_photo_bytes
from rlcap.data.photos import load_batches
from rlcap.distributed.failures import translated_errors
from rlcap.distributed.nodes import usable_nodes
from rlcap.distributed.resources import actor_device
from rlcap.distributed.startup import ray_session
from rlcap.models.batch_encoding import BATCH_SIZE, Encoded, encode_batch
from rlcap.models.encoder import Encoder, load_encoder
from rlcap.models.encoder_names import short_name
from rlcap.runtime.console import say
from rlcap.runtime.devices import configure_process
from rlcap.runtime.errors import UserError

_CPUS = 4  # of a task, which decodes its photos too
_MAX_IN_FLIGHT = 64  # batches


def encode_on_cluster(
    paths: Sequence[Path], name: str, address: str
) -> Generator[Encoded, None, None]:
    """Yields the batches in order. Ray repeats a task whose node is lost."""
    with ray_session(address), translated_errors():
        if not (nodes := [node for node in usable_nodes() if node.cpus]):
            raise UserError("The cluster has no node with a CPU. Add one, or give --address local.")
        gpus = int(any(node.gpus for node in nodes))
        nodes = [node for node in nodes if node.gpus >= gpus]
        cpus = max(1, int(min(_CPUS, *(node.cpus / (node.gpus or 1) for node in nodes))))
        workers = int(sum(node.gpus or node.cpus // cpus for node in nodes))
        # By default a worker with a GPU ends after one task, and would load the encoder for each.
        # These workers stay alive. Their own runtime_env keeps Ray from reusing one as a trial's
        # actor, which could then no longer choose its GPU.
        separate = {"env_vars": {"RLCAP_ENCODING": "1"}}
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=0, runtime_env=separate)(_encode)
        kind, size = ("GPUs", BATCH_SIZE["cuda"]) if gpus else ("workers", BATCH_SIZE["cpu"])
        say(f"Encoding {len(paths):,} photos with {short_name(name)} on up to {workers} {kind}")
        pending = deque[ray.ObjectRef]()
        for start in range(0, len(paths), size):
            files = [read_photo_bytes(path) for path in paths[start : start + size]]
            pending.append(task.remote(name, files, cpus))
            if len(pending) > min(2 * workers, _MAX_IN_FLIGHT):
                yield ray.get(pending.popleft())
        yield from map(ray.get, pending)


def _encode(name: str, files: list[bytes], threads: int) -> Encoded:
    configure_process(threads)
    encoder = _encoder(name)
    [batch] = load_batches(files, encoder.load, len(files))
    return encode_batch(encoder, [outcome for _, outcome in batch])


@cache
def _encoder(name: str) -> Encoder:
    return load_encoder(name, actor_device())
