"""A stateless random number generator, as in JAX.

Every draw is a hash of a key, and keys are derived from the seed, the step and the image. So a
result does not depend on which actor or device computes it, and a checkpoint needs no RNG state.
"""

import hashlib

import torch
from torch import Tensor


def make_key(*names: object) -> int:
    """A 63-bit key, also usable as a seed, from values such as a seed, a stage and a step."""
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:8]) >> 1


def fold_in(keys: Tensor | int, numbers: Tensor | int) -> Tensor:
    """A new, independent key for each key and number. It is SplitMix64 on signed integers."""
    mixed = keys + (torch.as_tensor(numbers) + 1) * -0x61C8864680B583EB
    for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1)):
        mixed = (mixed ^ ((mixed >> shift) & ((1 << 64 - shift) - 1))) * factor
    return mixed
