"""Encodes photos on a cluster's GPUs, or else its CPUs. Each task is sent its photos' bytes."""

from collections.abc import Generator, Sequence
from functools import cache, partial
from pathlib import Path

import torch

from rlcap.data.embedded import read_photo_bytes
from rlcap.data.photos import load_batches
from rlcap.distributed.photo_tasks import map_on_cluster
from rlcap.models.batch_encoding import BATCH_SIZE, Encoded, encode_batch
from rlcap.models.encoder import load_encoder
from rlcap.models.encoder_names import short_name
from rlcap.runtime.console import say

_load_encoder = cache(load_encoder)  # once in each worker


def encode_on_cluster(paths: Sequence[Path], name: str, address: str) -> Generator[Encoded]:
    """Yields the batches in order."""

    def batches(device_type: str) -> Generator[list[bytes]]:
        for start in range(0, len(paths), size := BATCH_SIZE[device_type]):
            yield [read_photo_bytes(path) for path in paths[start : start + size]]

    say(f"Encoding {len(paths):,} photos with {short_name(name)}")
    return map_on_cluster(partial(_encode, name), batches, address)


def _encode(name: str, files: list[bytes], device: torch.device) -> Encoded:
    encoder = _load_encoder(name, device)
    [batch] = load_batches(files, encoder.load, len(files))
    return encode_batch(encoder, [outcome for _, outcome in batch])
