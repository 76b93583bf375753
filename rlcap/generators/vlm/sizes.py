"""A language model's memory and arithmetic, estimated from its config."""

from typing import Any

import torch

_CPU_BUDGET = 1.2e9  # bytes for one batch's activations or caches, in each process
_GPU_SHARE = 0.15  # of a card's memory, likewise


class ModelSizes:
    """`prefix_length` counts the image tokens and the prompt."""

    def __init__(self, config: Any, prefix_length: int, dtype: torch.dtype) -> None:
        text, self.prefix_length = config.get_text_config(), prefix_length
        hidden, inner, layers = text.hidden_size, text.intermediate_size, text.num_hidden_layers
        heads = text.num_attention_heads
        head_width = getattr(text, "head_dim", None) or hidden // heads
        kv_width = 2 * head_width * (getattr(text, "num_key_value_heads", None) or heads)
        self._block_weights = layers * hidden * (2 * heads * head_width + kv_width + 3 * inner)
        self._head_weights = text.vocab_size * hidden
        # Bytes for each token.
        self._cache = layers * kv_width * dtype.itemsize
        self._activations = layers * (10 * hidden + 3 * inner) * dtype.itemsize
        self._logits = 2 * 4 * text.vocab_size

    def rows_at_once(self, max_length: int, device: torch.device) -> int:
        """Each row may have its own image, and a step holds its caption's cache twice."""
        row = self._cache * (self.prefix_length + 2 * max_length) + self._logits
        return max(1, int(_budget(device) / row))

    def images_per_backward(self, caption_tokens: int, device: torch.device) -> int:
        """For images that each have up to `caption_tokens` in all their captions."""
        tokens = self.prefix_length + caption_tokens
        image = self._activations * tokens + self._logits * caption_tokens
        return max(1, int(_budget(device) / image))

    def forward_flops(self, caption_tokens: float) -> float:
        """For one image and its captions. Training the adapters takes about twice as much."""
        tokens = self.prefix_length + caption_tokens
        return 2 * (self._block_weights * tokens + self._head_weights * caption_tokens)


def _budget(device: torch.device) -> float:
    return _GPU_SHARE * gpu_bytes(device) if device.type == "cuda" else _CPU_BUDGET


def gpu_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
