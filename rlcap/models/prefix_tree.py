"""Sequences as a tree of their prefixes, so that work on a shared beginning is done once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.models.layers import round_size
from rlcap.runtime.devices import has_fixed_shapes


class PrefixTree(NamedTuple):
    """Q nodes, numbered level by level. Those past the last level only make Q a round size."""

    rows: Tensor  # [Q] a sequence that passes through the node
    positions: Tensor  # [Q] where it does
    parents: Tensor  # [Q] meaningless on the first level
    nodes: Tensor  # [R, T] the node of each position; past a sequence's end, some node
    levels: list[slice]


def prefix_tree(sequences: Tensor, real: Tensor) -> PrefixTree:
    """The tree of `sequences` [R, T], which last as long as `real` is True.

    Where shapes must be fixed, every position has a node of its own.
    """
    count, length = sequences.shape
    if has_fixed_shapes(sequences.device):
        own = torch.arange(count * length, device=sequences.device)
        levels = [slice(level * count, (level + 1) * count) for level in range(length)]
        return PrefixTree(own % count, own // count, own - count, own.view(length, -1).T, levels)

    marked = np.where(real.numpy(), sequences.numpy(), -1).T  # [T, R]
    order = np.lexsort(marked[::-1])
    marked = marked[:, order]
    new = np.logical_or.accumulate(np.diff(marked, axis=1, prepend=-2) != 0) & (marked >= 0)
    numbers = new.cumsum().reshape(new.shape) - 1
    positions, places = new.nonzero()
    ends = np.bincount(positions).cumsum().tolist()
    spare = np.arange(round_size(len(places)) - len(places)) % count
    positions, places = np.append(positions, 0 * spare), np.append(places, spare)
    arrays = order[places], positions, numbers[positions - 1, places], numbers[:, order.argsort()].T
    rows, depths, parents, nodes = map(torch.from_numpy, arrays)
    return PrefixTree(rows, depths, parents, nodes, list(map(slice, [0, *ends], ends)))
