"""Sequences as a trie, so that work on a shared prefix is done once."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.models.layers import round_size
from rlcap.runtime.devices import has_fixed_shapes


class PrefixTree(NamedTuple):
    """Q nodes, numbered level by level. Nodes after the last level pad Q to a round size."""

    rows: Tensor  # [Q] one sequence that passes through the node
    positions: Tensor  # [Q] the node's position in that sequence, which is its level
    parents: Tensor  # [Q] undefined on the first level
    nodes: Tensor  # [R, T] the node at each position; after a sequence's end, an arbitrary node
    levels: list[slice]


def prefix_tree(sequences: Tensor, mask: Tensor) -> PrefixTree:
    """The trie of `sequences` [R, T], each of which lasts while `mask` is True.

    On a device with fixed shapes nothing is shared: every position gets its own node.
    """
    count, length = sequences.shape
    if has_fixed_shapes(sequences.device):
        ids = torch.arange(count * length, device=sequences.device)
        levels = [slice(level * count, (level + 1) * count) for level in range(length)]
        return PrefixTree(ids % count, ids // count, ids - count, ids.view(length, -1).T, levels)

    # Once the sequences are sorted, a node starts where one first differs from the one before it.
    masked = np.where(mask.numpy(), sequences.numpy(), -1).T  # [T, R]
    order = np.lexsort(masked[::-1])
    masked = masked[:, order]
    is_new = np.logical_or.accumulate(np.diff(masked, axis=1, prepend=-2) != 0) & (masked >= 0)
    node_ids = is_new.cumsum().reshape(is_new.shape) - 1
    positions, ranks = is_new.nonzero()
    level_ends = np.bincount(positions).cumsum().tolist()
    padding = np.arange(round_size(len(ranks)) - len(ranks)) % count
    positions, ranks = np.append(positions, 0 * padding), np.append(ranks, padding)
    arrays = order[ranks], positions, node_ids[positions - 1, ranks], node_ids[:, order.argsort()].T
    rows, depths, parents, nodes = map(torch.from_numpy, arrays)
    levels = [slice(*ends) for ends in pairwise([0, *level_ends])]
    return PrefixTree(rows, depths, parents, nodes, levels)
