"""A base model's language model, and the prefix that it reads before each caption.

The prefix is the image tokens inside the prompt, P positions long. The language model is
transformers' own, except for attention: each layer calls `_dispatch` through transformers' registry
of attention functions. A batch is always passed as one sequence, and a `Layout` decides what it
holds and which of its tokens see each other.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from rlcap.runtime.errors import UserError

_IMPLEMENTATION = "rlcap_shared_prefix"


class KeyValues(NamedTuple):
    """One layer's keys and values."""

    keys: Tensor  # [batch, KV heads, positions, D]
    values: Tensor

    def select(self, rows: Tensor) -> KeyValues:
        return KeyValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


class Attention(Protocol):
    def __call__(self, layer: int, queries: Tensor, new: KeyValues, scale: float) -> Tensor:
        """Takes a sequence's queries [1, heads, tokens, D], and returns [1, tokens, heads, D]."""


class Layout(Protocol):
    """The passes behind a `Generator`'s methods. They take the model's ids and image tokens."""

    def teach(self, grids: Tensor, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Hidden states [N, H], and the row [B, K, T] among them that predicts each token."""

    def prefill(self, grids: Tensor) -> tuple[Tensor, Any]:
        """The hidden state [B, H] at each prefix's end, and a cache."""

    def select(self, cache: Any, images: Tensor) -> Any: ...

    def step(
        self, cache: Any, parents: Tensor | None, tokens: Tensor, rows_per_image: int
    ) -> tuple[Tensor, Any]: ...


class Backbone(nn.Module):
    """`example` is the processor's output for any photo, since all have the same prompt."""

    prompt_ids: Tensor  # [P]
    prompt_positions: Tensor  # [1, P], or [3, 1, P] for Qwen-VL's time, row and column
    is_image: Tensor  # [P]
    image_places: Tensor  # [N] where `is_image` is True

    def __init__(self, model: Any, example: Any, max_length: int) -> None:
        super().__init__()
        self.language_model = model.get_decoder()
        self.language_model.set_attn_implementation(_IMPLEMENTATION)
        ids = example["input_ids"][0]
        is_image, positions = ids == model.config.image_token_id, torch.arange(len(ids))[None]
        if hasattr(model.base_model, "get_rope_index"):
            names = ("input_ids", "mm_token_type_ids", "image_grid_thw")
            positions, _ = model.base_model.get_rope_index(**{n: example[n] for n in names})
        self.prefix_length, self._longest_sequence = len(ids), len(ids) + max_length
        self.first_caption_position = int(positions.max()) + 1
        buffers = {"prompt_ids": ids, "prompt_positions": positions, "is_image": is_image}
        for name, values in (buffers | {"image_places": is_image.nonzero()[:, 0]}).items():
            self.register_buffer(name, values, persistent=False)

    def embed(self, ids: Tensor) -> Tensor:
        return self.language_model.get_input_embeddings()(ids)

    def positions(self, places: Tensor | slice, offsets: Tensor) -> Tensor:
        """Those of some `places` of the prompt, and then those of `offsets` in a caption."""
        prompt = self.prompt_positions[..., places]
        caption = self.first_caption_position + offsets.expand(*prompt.shape[:-1], -1)
        return torch.cat([prompt, caption], dim=-1)

    def forward(
        self,
        embeddings: Tensor,
        positions: Tensor,
        attention: Attention,
        deepstack: tuple[Tensor, list[Tensor]] | None = None,
    ) -> Tensor:
        """The hidden states of a sequence [N, H].

        `deepstack` marks the image tokens, and holds what the first layers of Qwen3-VL add.
        """
        extras: dict[str, Any] = {}
        if deepstack:
            extras["visual_pos_masks"] = deepstack[0][None]
            extras["deepstack_visual_embeds"] = deepstack[1]
        return self.language_model(
            inputs_embeds=embeddings[None],
            position_ids=positions,
            use_cache=False,
            shared_prefix_attention=attention,
            longest_sequence=self._longest_sequence,
            **extras,
        ).last_hidden_state[0]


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


AttentionInterface.register(_IMPLEMENTATION, _dispatch)
