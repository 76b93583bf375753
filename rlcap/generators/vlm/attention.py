"""Attention in which all of an image's captions share one copy of its prefix.

The prefix is the image tokens and the prompt, P positions long. The language model is
transformers' own. It calls `_dispatch` in each layer, through its registry of attention functions,
with queries [1, heads, tokens, D] and keys and values [1, KV heads, tokens, D]. A batch is always
one sequence, whose last few tokens may only round up its size.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from rlcap.generators.grouping import Groups
from rlcap.runtime.errors import UserError

IMPLEMENTATION = "rlcap_shared_prefix"


class KeyValues(NamedTuple):
    """One layer's cache, for each image's prefix or for each row's caption so far."""

    keys: Tensor  # [B or R, KV heads, positions, D]
    values: Tensor

    def select(self, rows: Tensor) -> "KeyValues":
        return KeyValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


class Attention(Protocol):
    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        """Returns [1, tokens, heads, D]."""


class Tree(NamedTuple):
    """The nodes of all images' prefix trees of captions, for teacher forcing."""

    groups: Groups
    mask: Tensor
    """[B, 1, G, P + G]: a node attends to the prefix, its ancestors and itself."""


class PackedAttention:
    """For a sequence that packs a batch: the `shared` tokens with which every prefix begins, the
    rest of each of the `images` prefixes, and then the nodes of any `tree`.
    """

    def __init__(self, images: int, shared: int, prefix_length: int, tree: Tree | None) -> None:
        self._images, self._tree = images, tree
        self._prefix_parts = [shared, prefix_length - shared]
        nodes = len(tree.groups.slots) if tree else 0
        self._parts = [shared, images * (prefix_length - shared), nodes]
        self.prefix: list[KeyValues] = []
        """Each layer's cache of the prefixes. With a tree, it is not kept."""

    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        padding = queries.shape[2] - sum(self._parts)
        attend = partial(F.scaled_dot_product_attention, scale=scale, enable_gqa=True)
        unpacked = (self._unpack(each.to(new.values.dtype), padding) for each in (queries, *new))
        (queries, keys, values), nodes = zip(*unpacked, strict=True)
        attended = attend(queries, keys, values, is_causal=True).transpose(1, 2)
        shared, own = attended.split(self._prefix_parts, dim=1)
        parts = [shared[0], own.flatten(0, 1)]
        if self._tree:
            groups, mask = self._tree
            queries, node_keys, node_values = (groups.gather(x).transpose(1, 2) for x in nodes)
            keys, values = torch.cat([keys, node_keys], 2), torch.cat([values, node_values], 2)
            parts.append(groups.scatter(attend(queries, keys, values, mask).transpose(1, 2)))
        else:
            self.prefix.append(KeyValues(keys.contiguous(), values.contiguous()))
        return torch.cat([*parts, attended.new_zeros(padding, *attended.shape[2:])])[None]

    def _unpack(self, sequence: Tensor, padding: int) -> tuple[Tensor, Tensor]:
        """[1, heads, tokens, D] -> whole prefixes [B, heads, P, D], and nodes [R, heads, D]."""
        shared, own, nodes, _ = sequence.squeeze(0).transpose(0, 1).split([*self._parts, padding])
        parts = shared.expand(self._images, *shared.shape), own.unflatten(0, (self._images, -1))
        return torch.cat(parts, dim=1).transpose(1, 2), nodes


class StepAttention:
    """For decoding. The tokens are the newest token of each of R rows, in one sequence.

    A row attends to its image's prefix, which is never copied, and to its own earlier tokens.
    """

    def __init__(
        self,
        prefix: list[KeyValues],
        earlier: list[KeyValues],
        parents: Tensor,
        groups: Groups,
    ) -> None:
        self._prefix, self._earlier, self._parents, self._groups = prefix, earlier, parents, groups
        self.captions: list[KeyValues] = []
        """Each layer's cache of the rows' captions, with the new token."""

    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        prefix, groups, tokens = self._prefix[layer], self._groups, queries.shape[2]
        caption = KeyValues(*(_rows(part, groups)[:, :, None] for part in new))
        if self._earlier:
            earlier = self._earlier[layer].select(self._parents)
            caption = KeyValues(
                *(torch.cat(pair, 2) for pair in zip(earlier, caption, strict=True))
            )
        self.captions.append(caption)

        # Heads that share a KV head act as several queries to it: [R, KV heads, sharing, D].
        queries = (_rows(queries, groups) * scale).unflatten(1, (prefix.keys.shape[1], -1))
        scores = [self._times_prefix(queries, prefix.keys.mT), queries @ caption.keys.mT]
        weights = torch.cat(scores, dim=3).softmax(dim=3)
        on_prefix, on_caption = weights.split([each.shape[3] for each in scores], dim=3)
        attended = self._times_prefix(on_prefix, prefix.values) + on_caption @ caption.values
        return F.pad(attended.flatten(1, 2), (0, 0, 0, 0, 0, tokens - len(attended)))[None]

    def _times_prefix(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each of `rows` [R, KV heads, sharing, X] times its image's [B, KV heads, X, Y]."""
        grouped = self._groups.gather(rows).transpose(1, 2)  # [B, KV heads, G, sharing, X]
        product = (grouped.flatten(2, 3) @ matrices).unflatten(2, grouped.shape[2:4])
        return self._groups.scatter(product.transpose(1, 2))


def _rows(sequence: Tensor, groups: Groups) -> Tensor:
    """[1, heads, tokens, D] -> [R, heads, D], without the tokens that only round up the size."""
    return sequence[0].transpose(0, 1)[: len(groups.slots)]


def _dispatch(
    module: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: None,
    *,
    scaling: float | None = None,
    shared_prefix_attention: Attention,
    longest_sequence: int,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    if sliding_window and sliding_window < longest_sequence:
        raise UserError(
            f"The model attends over only {sliding_window} tokens, and a prompt with its caption "
            f"can take {longest_sequence}. Choose another model, or lower generator.max_length."
        )
    scale = scaling or queries.shape[-1] ** -0.5
    return shared_prefix_attention(module.layer_idx, queries, KeyValues(keys, values), scale), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)
