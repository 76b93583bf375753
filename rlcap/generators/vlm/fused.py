"""Llama's decoder layer in half as many kernels, for inference on a GPU.

Each kernel of a small model's decoding step takes about as long as an empty one.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.generators.vlm.backbone import Attention, KeyValues
from rlcap.generators.vlm.layers import GatedMLP, LoRALinear, OnlyNeededRows


def fuse_layers(language_model: Any) -> None:
    """Swaps the layers of a frozen Llama. Any other model is left as it is."""
    config = language_model.config
    if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
        return
    if config.hidden_act == "silu":
        for index, layer in enumerate(language_model.layers):
            language_model.layers[index] = FusedLayer(layer)
        language_model.rotary_emb.register_forward_hook(_with_signs)


def _with_signs(
    module: nn.Module, inputs: Any, angles: tuple[Tensor, Tensor]
) -> tuple[Tensor, ...]:
    """RoPE negates half of each head. Negating the sines does that once for all layers."""
    cos, sin = (each[0, :, None] for each in angles)  # [N, 1, D]
    first, second = sin.chunk(2, dim=2)
    return cos, torch.cat([-first, second], dim=2)


class _Projections(nn.Module):
    """Layers that read the same input, as two products: by all W and A, and then by all B.

    The layers' own weights become views of these, so new adapters can still be loaded in place.
    """

    def __init__(self, *layers: LoRALinear) -> None:
        super().__init__()
        firsts = [each.weight for each in layers] + [each.a for each in layers]
        self.first = nn.Buffer(torch.cat(firsts))
        self.second = nn.Buffer(torch.block_diag(*(each.b for each in layers)))
        self._scale = layers[0].scale
        for weight, view in zip(firsts, self.first.split([*map(len, firsts)]), strict=True):
            weight.data = view
        rest: Tensor = self.second
        for layer in layers:
            rows, rank = layer.b.shape
            layer.b.data, rest = rest[:rows, :rank], rest[rows:, rank:]

    def forward(self, x: Tensor) -> Tensor:
        y, low_rank = F.linear(x, self.first).split(list(self.second.shape), dim=1)
        return y.addmm_(low_rank, self.second.T, alpha=self._scale) if low_rank.shape[1] else y


class FusedLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.self_attn
        mlp = layer.mlp.layer if isinstance(layer.mlp, OnlyNeededRows) else layer.mlp
        assert isinstance(mlp, GatedMLP)
        self.norm1, self.norm2 = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv = _Projections(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = _Projections(attention.o_proj)
        self.gate_up, self.down = _Projections(mlp.gate, mlp.up), _Projections(mlp.down)
        self._index, self._width = attention.layer_idx, attention.head_dim
        self._scale, self._kv_heads = attention.scaling, attention.config.num_key_value_heads

    def forward(
        self,
        sequence: Tensor,
        *,
        position_embeddings: tuple[Tensor, Tensor],
        shared_prefix_attention: Attention,
        **unused: Any,
    ) -> Tensor:
        x, (cos, sin), kv = sequence[0], position_embeddings, self._kv_heads
        heads = self.qkv(self.norm1(x)).unflatten(1, (-1, self._width))
        turned, values = heads[:, :-kv], heads[:, -kv:]
        turned = (turned * cos).addcmul_(turned.roll(self._width // 2, dims=2), sin)
        parts = turned[:, :-kv], turned[:, -kv:], values
        queries, keys, values = (each.transpose(0, 1)[None] for each in parts)
        new = KeyValues(keys, values)
        x = x + self.out(
            shared_prefix_attention(self._index, queries, new, self._scale)[0].flatten(1)
        )
        gate, up = self.gate_up(self.norm2(x)).chunk(2, dim=1)
        return (x + self.down(F.silu(gate).mul_(up)))[None]
