"""Attention in which all of an image's captions share one copy of its prefix.

The prefix is the image tokens and the prompt, P positions long. The language model is
transformers' own. It calls `_dispatch` in each layer, through its registry of attention functions,
with queries [batch, heads, tokens, D] and keys and values [batch, KV heads, tokens, D].
"""

from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from rlcap.generators.grouping import Groups
from rlcap.models.layers import pad_rows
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
        """Returns [batch, tokens, heads, D]."""


class PrefixAttention:
    """Ordinary causal attention over a batch of prefixes. It keeps their keys and values."""

    def __init__(self) -> None:
        self.prefix: list[KeyValues] = []

    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        new = KeyValues(*(part.to(new.values.dtype).contiguous() for part in new))
        self.prefix.append(new)
        attended = F.scaled_dot_product_attention(
            queries.to(new.keys.dtype), *new, is_causal=True, scale=scale, enable_gqa=True
        )
        return attended.transpose(1, 2)


class TreeAttention:
    """For teacher forcing. The tokens are the nodes of all images' prefix trees, in one sequence.

    `visible` [B, G, G] marks the slots that a node attends to: its ancestors and itself.
    """

    def __init__(self, prefix: list[KeyValues], groups: Groups, visible: Tensor) -> None:
        self._prefix, self._groups = prefix, groups
        self._mask = F.pad(visible, (prefix[0].keys.shape[2], 0), value=True)[:, None]

    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        groups, prefix = self._groups, self._prefix[layer]
        queries, keys, values = (
            groups.gather(_rows(part, groups).to(prefix.keys.dtype)).transpose(1, 2)
            for part in (queries, *new)
        )  # [B, heads, G, D]
        keys, values = torch.cat([prefix.keys, keys], 2), torch.cat([prefix.values, values], 2)
        attended = F.scaled_dot_product_attention(
            queries, keys, values, self._mask, scale=scale, enable_gqa=True
        )
        return _as_sequence(groups.scatter(attended.transpose(1, 2)))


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
        prefix, groups = self._prefix[layer], self._groups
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
        return _as_sequence(attended.flatten(1, 2))

    def _times_prefix(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each of `rows` [R, KV heads, sharing, X] times its image's [B, KV heads, X, Y]."""
        grouped = self._groups.gather(rows).transpose(1, 2)  # [B, KV heads, G, sharing, X]
        product = (grouped.flatten(2, 3) @ matrices).unflatten(2, grouped.shape[2:4])
        return self._groups.scatter(product.transpose(1, 2))


def _rows(sequence: Tensor, groups: Groups) -> Tensor:
    """[1, heads, tokens, D] -> [R, heads, D], without the tokens that only round up the size."""
    return sequence[0].transpose(0, 1)[: len(groups.slots)]


def _as_sequence(rows: Tensor) -> Tensor:
    """[R, heads, D] -> [1, tokens, heads, D], padded as the sequence was."""
    return pad_rows(rows.flatten(1)).unflatten(1, rows.shape[1:])[None]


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
