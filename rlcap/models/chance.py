"""Random numbers that depend only on a key, whichever actor, device or chunk computes them."""

import hashlib

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK = 64


def key_of(*names: object) -> int:
    """A key, or a seed, for the work that `names` identify: a seed, a stage and a step, say."""
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:8]) >> 1


def fold(keys: Tensor | int, numbers: Tensor | int) -> Tensor:
    """An independent key for each key and number: SplitMix64, on wrapping signed integers."""
    mixed = keys + (torch.as_tensor(numbers) + 1) * -0x61C8864680B583EB
    for shift, factor in ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15), (31, 1)):
        mixed = (mixed ^ ((mixed >> shift) & ((1 << 64 - shift) - 1))) * factor
    return mixed


def draw(logits: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """For each key, a word drawn from the softmax of `logits[row]`.

    Drawing a block of words and then a word in it spares a running sum over the vocabulary.
    """
    weights = F.pad(logits, (0, -logits.shape[1] % _BLOCK), value=-torch.inf)
    weights = weights.softmax(dim=1, dtype=torch.float32).unflatten(1, (-1, _BLOCK))
    blocks = _pick(weights.sum(dim=2).cumsum(dim=1)[rows], keys >> 24)
    return blocks * _BLOCK + _pick(weights[rows, blocks].cumsum(dim=1), keys)


def _pick(totals: Tensor, bits: Tensor) -> Tensor:
    """Inverts running totals at a point in (0, 1], which never picks a weight of zero."""
    uniform = ((bits & 0xFFFFFF) + 1)[:, None] / 2**24
    return torch.searchsorted(totals, uniform * totals[:, -1:])[:, 0]
