"""Faster layers on a CPU for SigLIP's towers, one of which is also SmolVLM's vision tower.

oneDNN multiplies by weights that were rearranged once, and applies the activation or adds the
residual while each block of the product is still in the cache.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.runtime.torch_internals import Int8Linear, PackedLinear, cpu_has_bfloat16, cpu_has_int8

# The classes whose arithmetic is known. Any other layer stays as transformers wrote it.
_LAYERS = {"SiglipEncoderLayer", "Idefics3EncoderLayer", "SmolVLMEncoderLayer"}
_ACTIVATION = "gelu_pytorch_tanh"
_SCORES_AT_ONCE = 2**19


def fuse_layers(model: nn.Module, allow_int8: bool = False) -> None:
    """Swaps the known layers of a frozen model, if it is on a CPU that has native bfloat16.

    With `allow_int8`, another x86 CPU gets layers that round their inputs and weights to integers.
    """
    if not next(model.parameters()).is_cpu:
        return
    if cpu_has_bfloat16() or (allow_int8 and cpu_has_int8()):
        linear = PackedLinear if cpu_has_bfloat16() else Int8Linear
        layer: Any
        for name, layer in list(model.named_modules()):
            if type(layer).__name__ in _LAYERS and layer.mlp.config.hidden_act == _ACTIVATION:
                model.set_submodule(name, FusedLayer(layer, linear))


class FusedLayer(nn.Module):
    def __init__(self, layer: Any, linear: type[PackedLinear | Int8Linear]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.norm1, self.norm2 = layer.layer_norm1, layer.layer_norm2
        self._heads, self._scale = attention.num_heads, attention.scale
        self._qkv = linear(*_joined(attention.q_proj, attention.k_proj, attention.v_proj))
        self._out, self._fc1, self._fc2 = (
            linear(each.weight, each.bias) for each in (attention.out_proj, mlp.fc1, mlp.fc2)
        )
        self.positions = slice(None)
        """The positions whose output is needed."""

    def forward(self, x: Tensor, attention_mask: Tensor | None = None, **unused: Any) -> Tensor:
        x = x.contiguous()  # [B, N, H]
        qkv = self._qkv(self.norm1(x)).unflatten(2, (3, self._heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4).contiguous()
        if attention_mask is None:
            attended = _attend(queries.mul_(self._scale), keys, values)
        else:
            attended = F.scaled_dot_product_attention(queries, keys, values, attention_mask)
        attended = attended[:, :, self.positions].transpose(1, 2).flatten(2)
        x = self._out.plus(attended.contiguous(), x[:, self.positions].contiguous())
        return self._fc2.plus(self._fc1.gelu(self.norm2(x)), x)


def _joined(*layers: nn.Linear) -> tuple[Tensor, Tensor]:
    """The weight and bias of one layer whose outputs are those of `layers`, side by side."""
    weights, biases = zip(*((each.weight, each.bias) for each in layers), strict=True)
    return torch.cat(weights), torch.cat(biases)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """A few heads at a time, written over `queries`. All are [B, heads, N, D].

    On an AMD processor, torch's fused kernel takes over twice as long.
    """
    heads = max(1, _SCORES_AT_ONCE // queries.shape[2] ** 2)
    parts = (each.flatten(0, 1).split(heads) for each in (queries, keys, values))
    for some_queries, some_keys, some_values in zip(*parts, strict=True):
        scores = some_queries @ some_keys.mT
        torch.bmm(torch.softmax(scores, 2, out=scores), some_values, out=some_queries)
    return queries
