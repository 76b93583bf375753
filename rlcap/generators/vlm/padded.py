"""The layout for a GPU: every image has as many captions, and every caption as many positions.

No shape depends on the tokens, so each pass can be replayed as a CUDA graph. An image's prefix and
all of its captions form one row of attention, in which a mask keeps the captions apart.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.generators.vlm.backbone import Backbone, KeyValues
from rlcap.runtime.cuda_graphs import CudaGraphed

_FIRST_STEPS = 32  # a cache has room for so many, and doubles when it is full
_ALIGNMENT = 16  # of a mask's rows, which the GPU's attention kernels would otherwise copy
_MAX_GRAPHS = 64  # for each pass. They keep little memory, since the cache is not theirs.
# Language models that never read a tensor on the host, unless their RoPE depends on the length.
_GRAPHABLE = {"llama", "qwen2", "qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text"}
_DYNAMIC_ROPES = {"dynamic", "longrope"}


class _Cache(NamedTuple):
    """An image's entries are its prefix, then the first token of each of its rows, and so on.

    Entries never move. When a row continues another one, it takes over that row's `visible`.
    """

    entries: Tensor  # [layers, keys and values, B, KV heads, S, D]
    visible: Tensor  # [R, S] the entries that each row attends to
    steps: int


class MaskedAttention:
    """For a sequence with Q tokens of each of B images. `visible` is [B or 1, Q, S].

    With `entries`, the tokens' keys and values are stored at `slots` [Q], and all S are read.
    """

    def __init__(
        self, visible: Tensor, entries: Tensor | None = None, slots: Tensor | None = None
    ) -> None:
        self._visible, self._entries, self._slots = visible, entries, slots
        self._bias: Tensor | None = None

    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        heads, kv_heads, width = queries.shape[1], new.keys.shape[1], queries.shape[3]
        queries, keys, values = (
            each.squeeze(0).unflatten(1, (-1, self._visible.shape[1])).transpose(0, 1)
            for each in (queries, *new)
        )
        if self._entries is not None and self._slots is not None:
            keys = self._entries[layer, 0].index_copy_(2, self._slots, keys)
            values = self._entries[layer, 1].index_copy_(2, self._slots, values)
        # Heads that share a KV head act as further queries to it: [B, KV heads, sharing * Q, D].
        queries = queries.reshape(len(queries), kv_heads, -1, width)
        if self._bias is None:
            self._bias = _as_bias(self._visible.repeat(1, heads // kv_heads, 1), queries.dtype)
        attended = F.scaled_dot_product_attention(queries, keys, values, self._bias, scale=scale)
        attended = attended.unflatten(2, (heads // kv_heads, -1)).permute(0, 3, 1, 2, 4)
        return attended.reshape(1, -1, heads, width)


def _as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    length = visible.shape[2]
    aligned = F.pad(visible, (0, -length % _ALIGNMENT))
    return torch.where(aligned, 0, -torch.inf).to(dtype)[:, None, :, :length]


class PaddedLayout:
    """All caches share one buffer, so only one batch can be decoded at a time."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, config = backbone, backbone.language_model.config
        self._graphs_steps = (
            config.model_type in _GRAPHABLE
            and config.rope_parameters["rope_type"] not in _DYNAMIC_ROPES
        )
        # Qwen3-VL adds to the image tokens through a boolean index, which the host has to count.
        self.graphs_prefixes = self._graphs_steps and config.model_type != "qwen3_vl_text"
        heads = config.num_attention_heads
        self._layers = config.num_hidden_layers
        self._kv_heads = getattr(config, "num_key_value_heads", None) or heads
        self._width = getattr(config, "head_dim", None) or config.hidden_size // heads
        self._buffer = torch.empty(0)
        self.forget_graphs()

    def forget_graphs(self) -> None:
        """A graph holds the addresses of the weights and of the buffer."""
        self._graphed_teach = CudaGraphed(self._teach, self.graphs_prefixes)
        self._graphed_prefill = CudaGraphed(self._prefill, self.graphs_prefixes, _MAX_GRAPHS)
        self._graphed_step = CudaGraphed(self._step, self._graphs_steps, _MAX_GRAPHS)

    def teach(self, grids: Tensor, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """With gradients, the trainer records a larger graph around this."""
        return (self._teach if torch.is_grad_enabled() else self._graphed_teach)(grids, tokens)

    def prefill(self, grids: Tensor) -> tuple[Tensor, _Cache]:
        entries = self._entries(len(grids), self._backbone.prefix_length)
        hidden = self._graphed_prefill(grids)
        visible = hidden.new_ones(len(grids), entries.shape[4], dtype=torch.bool)
        return hidden, _Cache(entries.clone(), visible, 0)

    def select(self, cache: _Cache, images: Tensor) -> _Cache:
        return _Cache(cache.entries[:, :, images], cache.visible[images], 0)

    def step(
        self, cache: _Cache, parents: Tensor | None, tokens: Tensor, rows_per_image: int
    ) -> tuple[Tensor, _Cache]:
        (entries, visible, steps), prefix = cache, self._backbone.prefix_length
        count, length = entries.shape[2], entries.shape[4]
        if parents is not None:
            visible = visible.index_select(0, parents)
        if prefix + (steps + 1) * rows_per_image > length:
            earlier = entries.clone() if steps else entries
            needed = prefix + max(_FIRST_STEPS, 2 * steps) * rows_per_image
            entries = self._entries(count, needed + -needed % _ALIGNMENT).zero_()
            entries[..., :length, :] = earlier
            visible = F.pad(visible, (0, entries.shape[4] - length))
        inputs = visible.view(count, rows_per_image, -1), tokens, tokens.new_full((1,), steps)
        hidden, visible = self._graphed_step(*inputs)
        return hidden, _Cache(entries, visible.flatten(0, 1), steps + 1)

    def _teach(self, grids: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """A caption's last token is not read, and its first is predicted by the prefix's end."""
        (count, captions, length), prefix = tokens.shape, self._backbone.prefix_length
        places = torch.arange(prefix + captions * (length - 1), device=tokens.device)
        offsets = torch.arange(length - 1, device=tokens.device).repeat(captions)
        starts = places - F.pad(offsets, (prefix, 0))  # of each place's own caption
        visible = (places <= places[:, None]) & ((places < prefix) | (places >= starts[:, None]))
        attention = MaskedAttention(visible[None])
        hidden = self._read(grids, tokens[:, :, :-1].flatten(1), offsets, attention)
        rows = F.pad(places[prefix:].view(captions, length - 1) - (prefix - 1), (1, 0))
        firsts = hidden.shape[1] * torch.arange(count, device=tokens.device)
        return hidden.flatten(0, 1), firsts[:, None, None] + rows

    def _prefill(self, grids: Tensor) -> Tensor:
        places = torch.arange(self._backbone.prefix_length, device=grids.device)
        entries = self._entries(len(grids), len(places))
        attention = MaskedAttention((places <= places[:, None])[None], entries, places)
        hidden = self._read(grids, places.new_empty(len(grids), 0), places[:0], attention)
        return hidden[:, 0].clone()

    def _read(
        self, grids: Tensor, tokens: Tensor, offsets: Tensor, attention: MaskedAttention
    ) -> Tensor:
        """The hidden states [B, 1 + M, H] at each prefix's end, and after its `tokens` [B, M]."""
        backbone, count = self._backbone, len(grids)
        embeddings = backbone.embed(torch.cat([backbone.prompt_ids.expand(count, -1), tokens], 1))
        own, *deeper = grids.to(embeddings.dtype).split(embeddings.shape[2], dim=2)
        embeddings.index_copy_(1, backbone.image_places, own)
        positions, deepstack = backbone.positions(slice(None), offsets).tile(count), None
        if deeper:
            is_image = F.pad(backbone.is_image, (0, len(offsets))).repeat(count)
            deepstack = is_image, [each.flatten(0, 1) for each in deeper]
        with torch.autocast("cuda", enabled=False):  # it would only add casts around each norm
            hidden = backbone(embeddings.flatten(0, 1), positions, attention, deepstack)
        return hidden.unflatten(0, (count, -1))[:, backbone.prefix_length - 1 :]

    def _step(self, visible: Tensor, tokens: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        (count, rows, length), backbone = visible.shape, self._backbone
        slots = backbone.prefix_length + steps * rows + torch.arange(rows, device=steps.device)
        visible = visible | (torch.arange(length, device=steps.device) == slots[:, None])
        attention = MaskedAttention(visible, self._entries(count, length), slots)
        positions = (backbone.first_caption_position + steps).expand(1, len(tokens))
        return backbone(backbone.embed(tokens), positions, attention), visible

    def _entries(self, images: int, length: int) -> Tensor:
        """The start of the buffer, as a cache's `entries`."""
        shape = torch.Size([self._layers, 2, images, self._kv_heads, length, self._width])
        if shape.numel() > len(self._buffer):
            self.forget_graphs()
            weights = self._backbone.language_model.get_input_embeddings().weight
            self._buffer = weights.new_empty(shape.numel())
        return self._buffer[: shape.numel()].view(shape)
