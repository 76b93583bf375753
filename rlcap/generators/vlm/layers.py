"""Faster stand-ins for some layers of a frozen language model with LoRA adapters.

They compute what transformers' and peft's layers do, from the same tensors, so the base is not
copied. They gain by working in place, and by keeping fewer tensors for the backward pass.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rlcap.models.layers import pad_rows
from rlcap.runtime.torch_internals import silu_backward

# The classes whose arithmetic is known. Any other layer stays as transformers wrote it.
_GATED_MLPS = {"LlamaMLP", "Qwen2MLP", "Qwen3VLTextMLP"}
_RMS_NORMS = {
    f"{name}RMSNorm" for name in ("Llama", "Qwen2", "Qwen2VL", "Qwen2_5_VL", "Qwen3VLText")
}
_FEW_ROWS, _ROW_BLOCK = 128, 16


def replace_layers(parent: nn.Module) -> None:
    """Swaps the known layers below `parent`, which peft has given adapters, for those here."""
    for name, child in parent.named_children():
        kind = type(child).__name__
        if isinstance(child, peft.tuners.lora.Linear):
            setattr(parent, name, LoRALinear(child))
        elif kind in _RMS_NORMS:
            setattr(parent, name, RMSNorm(child))
        elif kind in _GATED_MLPS and type(child.act_fn).__name__.startswith("SiLU"):
            setattr(parent, name, GatedMLP(child))
        else:
            replace_layers(child)


def round_rows(values: Tensor) -> Tensor:
    """Pads [..., rows, width] with zeros to a size that a CPU multiplies more quickly."""
    if not values.is_cpu:
        return values
    if values.dtype == torch.bfloat16:
        return pad_rows(values)
    rows = values.shape[-2]
    is_odd = _ROW_BLOCK // 2 < rows < _FEW_ROWS and rows % _ROW_BLOCK
    return F.pad(values, (0, 0, 0, -rows % _ROW_BLOCK)) if is_odd else values


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`. With few float32 rows, a CPU's threads divide the transposed product better."""
    if len(x) > _FEW_ROWS or x.dtype != torch.float32 or not x.is_cpu:
        return F.linear(x, weight, bias)
    y = (weight @ x.T).T
    return y if bias is None else y.add_(bias)


class _Weights(NamedTuple):
    """A linear layer with its adapter: y = x W' + b + scale * (x A') B'."""

    frozen: Tensor  # W [out, in]
    bias: Tensor | None
    scale: float
    a: Tensor  # [rank, in]
    b: Tensor  # [out, rank]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y [R, out], and x A' [R, rank], which `backward` needs."""
        y = linear(x, self.frozen, self.bias)
        if not len(self.a):  # the adapter has been merged
            return y, self.a
        low_rank = F.linear(x, self.a)
        return y.addmm_(low_rank, self.b.T, alpha=self.scale), low_rank

    def backward(
        self, dy: Tensor, x: Tensor, low_rank: Tensor, dx: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of x, A and B. That of x is added to `dx`, if it is given."""
        d_low_rank = (dy @ self.b).mul_(self.scale)
        dx = dy @ self.frozen if dx is None else dx.addmm_(dy, self.frozen)
        db = (self.scale * low_rank).T @ dy
        return dx.addmm_(d_low_rank, self.a), d_low_rank.T @ x, db.T


class LoRALinear(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.base_layer.weight, layer.base_layer.bias
        self.a, self.b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        self.scale = layer.scaling["default"]

    def merge(self) -> None:
        """Adds the adapter to a copy of the frozen weight, and leaves it with a rank of 0."""
        self.weight.data = self.weight.addmm(self.b, self.a, alpha=self.scale)
        self.a.data, self.b.data = self.a[:0], self.b[:, :0]

    def weights(self) -> _Weights:
        """In training, the adapters are float32 even where the base is not."""
        dtype = self.weight.dtype
        return _Weights(self.weight, self.bias, self.scale, self.a.to(dtype), self.b.to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        weights, rows = self.weights(), x.flatten(0, -2).to(self.weight.dtype)
        if torch.is_grad_enabled():
            y = _Linear.apply(rows, weights, weights.a, weights.b)
        else:
            y, _ = weights.forward(rows)
        return y.unflatten(0, x.shape[:-1])


class _Linear(torch.autograd.Function):
    """A and B are also passed alone, so that autograd sees them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: _Weights, *adapters: Tensor) -> Tensor:
        y, low_rank = weights.forward(x)
        ctx.weights = weights
        ctx.save_for_backward(x, low_rank)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dx, *adapters = ctx.weights.backward(dy, *ctx.saved_tensors)
        return dx, None, *adapters


class GatedMLP(nn.Module):
    """down(silu(gate(x)) * up(x))"""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate, self.up, self.down = map(LoRALinear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))

    def forward(self, x: Tensor) -> Tensor:
        layers = self.gate.weights(), self.up.weights(), self.down.weights()
        adapters = (each for layer in layers for each in (layer.a, layer.b))
        rows = x.flatten(0, -2).to(self.gate.weight.dtype)
        y = _GatedMLP.apply(rows, layers, torch.is_grad_enabled(), *adapters)
        return y.unflatten(0, x.shape[:-1])


class _GatedMLP(torch.autograd.Function):
    """It keeps two wide tensors where autograd would keep four, and computes the others again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, layers: tuple[_Weights, ...], training: bool, *adapters: Tensor
    ) -> Tensor:
        (gate, low_gate), (up, low_up) = layers[0].forward(x), layers[1].forward(x)
        y, low_down = layers[2].forward(F.silu(gate, inplace=not training).mul_(up))
        ctx.layers = layers
        ctx.save_for_backward(x, gate, up, low_gate, low_up, low_down)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, up, low_gate, low_up, low_down = ctx.saved_tensors
        active = F.silu(gate)
        d_product, *down_adapters = ctx.layers[2].backward(dy, active * up, low_down)
        dx, *up_adapters = ctx.layers[1].backward(active.mul_(d_product), x, low_up)
        d_gate = silu_backward(d_product.mul_(up), gate)
        dx, *gate_adapters = ctx.layers[0].backward(d_gate, x, low_gate, dx)
        return dx, None, None, *gate_adapters, *up_adapters, *down_adapters


class RMSNorm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self._epsilon = norm.weight, norm.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:  # torch has a fused kernel only there
            return F.rms_norm(x, self.weight.shape, self.weight, self._epsilon).to(x.dtype)
        return _RMSNorm.apply(x, self.weight, self._epsilon)


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = norm.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).to(x.dtype).mul_(weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        x, weight, scale = ctx.saved_tensors
        dx = dy * weight
        along_x = (dx * x).mean(dim=-1, keepdim=True, dtype=torch.float32).mul_(scale.square())
        return dx.addcmul_(x, along_x, value=-1).mul_(scale), None, None


_needed_rows: ContextVar[Tensor | None] = ContextVar("needed_rows", default=None)


@contextmanager
def needing_only(rows: Tensor | None) -> Iterator[None]:
    """Names the positions of this thread's sequence whose output is read. None stands for all."""
    token = _needed_rows.set(rows)
    try:
        yield
    finally:
        _needed_rows.reset(token)


class OnlyNeededRows(nn.Module):
    """Applies a layer to the needed rows of a sequence [1, N, H]. The others get zeros."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        if (rows := _needed_rows.get()) is None:
            return self.layer(x)
        chosen = self.layer(round_rows(x.index_select(1, rows)))[:, : len(rows)]
        return chosen.new_zeros(x.shape).index_copy_(1, rows, chosen)
