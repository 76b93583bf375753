"""The layout for a CPU: a batch holds no padding, and what captions share is computed once.

All of an image's captions attend to one copy of its prefix. The last few tokens of a sequence may
only round up its size.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.generators.grouping import Groups, group_by_image
from rlcap.generators.vlm.backbone import Attention, Backbone, KeyValues
from rlcap.generators.vlm.layers import needing_only, round_rows
from rlcap.models.prefix_tree import PrefixTree, prefix_tree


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


class _Cache(NamedTuple):
    images: Tensor  # [R] each row's image
    prefix: list[KeyValues]  # for each layer, one entry for each image
    captions: list[KeyValues]  # for each layer, one entry for each row; empty before any token


class PackedLayout:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._shared = int(backbone.image_places[0])  # the text before the image

    def teach(self, grids: Tensor, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """An image's captions form a prefix tree. Its root is the last position of the prefix."""
        rows, count = tokens.flatten(0, 1), len(tokens)
        row_images = torch.arange(len(rows)) // tokens.shape[1]
        inputs = torch.column_stack([row_images, rows[:, :-1]])
        tree = prefix_tree(inputs, mask.flatten(0, 1))
        roots, others = tree.levels[0], torch.arange(tree.levels[0].stop, tree.levels[-1].stop)
        node_rows, depths = tree.rows[others], tree.positions[others]
        packed = self._pack_tree(tree, others, row_images, count) if len(others) else None
        hidden, _ = self._read(grids, inputs[node_rows, depths], depths - 1, packed)
        # Each node's row in `hidden`. A root has that of its image.
        places = torch.cat([row_images[tree.rows[roots]], others - roots.stop + count])
        return hidden, places[tree.nodes.clamp(0, len(places) - 1)].view(tokens.shape)

    def prefill(self, grids: Tensor) -> tuple[Tensor, _Cache]:
        nothing = torch.zeros(0, dtype=torch.int64)
        hidden, prefix = self._read(grids, nothing, nothing, None)
        return hidden, _Cache(torch.arange(len(hidden)), prefix, [])

    def select(self, cache: _Cache, images: Tensor) -> _Cache:
        """The selected rows still point at the same prefixes, so nothing large is copied."""
        return cache._replace(images=cache.images[images])

    def step(
        self, cache: _Cache, parents: Tensor | None, tokens: Tensor, rows_per_image: int
    ) -> tuple[Tensor, _Cache]:
        if parents is None:
            parents = torch.arange(len(tokens))
        images = cache.images[parents]
        groups = group_by_image(images, len(cache.prefix[0].keys), int(images.bincount().max()))
        attention = StepAttention(cache.prefix, cache.captions, parents, groups)
        written = cache.captions[0].keys.shape[2] if cache.captions else 0
        positions = torch.full_like(tokens, self._backbone.first_caption_position + written)[None]
        hidden = self._run(self._backbone.embed(tokens), positions, attention)
        return hidden, _Cache(images, cache.prefix, attention.captions)

    def _pack_tree(self, tree: PrefixTree, nodes: Tensor, row_images: Tensor, count: int) -> Tree:
        """Groups the tree's `nodes` by their image, of `count`, and marks what each one sees."""
        images = row_images[tree.rows[nodes]]
        groups = group_by_image(images, count, int(images.bincount().max()))
        ids, row, depth = map(groups.gather, (nodes, tree.rows[nodes], tree.positions[nodes]))
        # Node j is an ancestor of node i if i's caption passes through j no later than i.
        on_path = tree.nodes[row[:, :, None], depth[:, None, :]] == ids[:, None, :]
        visible = on_path & (depth[:, None, :] <= depth[:, :, None]) & (depth > 0)[:, None, :]
        return Tree(groups, F.pad(visible, (self._backbone.prefix_length, 0), value=True)[:, None])

    def _read(
        self, grids: Tensor, tokens: Tensor, offsets: Tensor, tree: Tree | None
    ) -> tuple[Tensor, list[KeyValues]]:
        """One pass over B prefixes, and over R caption tokens at `offsets` in their captions.

        Returns the hidden states [B + R, H] at each prefix's end and after each token, and the
        prefixes' keys and values.
        """
        backbone, count, shared = self._backbone, len(grids), self._shared
        length = backbone.prefix_length
        places = torch.cat([torch.arange(shared), torch.arange(shared, length).repeat(count)])
        embeddings = backbone.embed(torch.cat([backbone.prompt_ids[places], tokens]))
        is_image = F.pad(backbone.is_image[places], (0, len(tokens)))
        grids = grids.flatten(0, 1).to(embeddings.dtype)
        embeddings[is_image], *deeper = grids.split(embeddings.shape[1], dim=1)
        ends = shared - 1 + (length - shared) * torch.arange(1, count + 1)
        rows = torch.cat([ends, torch.arange(len(places), len(embeddings))])
        attention = PackedAttention(count, shared, length, tree)
        positions, deepstack = backbone.positions(places, offsets), (is_image, deeper)
        hidden = self._run(embeddings, positions, attention, rows, deepstack if deeper else None)
        return hidden, attention.prefix

    def _run(
        self,
        embeddings: Tensor,
        positions: Tensor,
        attention: Attention,
        rows: Tensor | None = None,
        deepstack: tuple[Tensor, list[Tensor]] | None = None,
    ) -> Tensor:
        """As the backbone, on a sequence of a round size. It returns only any `rows`."""
        padded = round_rows(embeddings)
        padding = 0, len(padded) - len(embeddings)
        deepstack = deepstack and (F.pad(deepstack[0], padding), deepstack[1])
        with needing_only(rows):
            hidden = self._backbone(padded, F.pad(positions, padding), attention, deepstack)
        return hidden[: len(embeddings)] if rows is None else hidden.index_select(0, rows)
