"""Random numbers that depend only on a key, whichever actor, device or chunk computes them."""

import hashlib

import torch
from torch import Tensor


def make_key(*names: object) -> int:
    """A key, or a seed, for the work that `names` identify: a seed, a stage and a step, say."""
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:8]) >> 1


def fold_in(keys: Tensor | int, numbers: Tensor | int) -> Tensor:
    """An independent key for each key and number: SplitMix64, on wrapping signed integers."""
    mixed = keys + (torch.as_tensor(numbers) + 1) * -0x61C8864680B583EB
    for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1)):
        mixed = (mixed ^ ((mixed >> shift) & ((1 << 64 - shift) - 1))) * factor
    return mixed
