"""The private parts of torch that rlcap uses. A test checks that each of them still exists."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`target.copy_(source)` for each pair. A GPU does it in one kernel."""
    torch._foreach_copy_(list(targets), list(sources))


def lerp_all(targets: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> None:
    """`target.lerp_(end, weight)` for each pair. A GPU does it in one kernel."""
    torch._foreach_lerp_(list(targets), list(ends), weight)


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def cpu_has_int8() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class PackedLinear:
    """A frozen linear layer on a CPU, with a copy of its weight in oneDNN's own layout."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(weight, 1024), bias

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")

    def gelu(self, x: Tensor) -> Tensor:
        """The result after GELU, in its tanh form."""
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "gelu", [], "tanh")

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(x, other, self._weight, self._bias, "add")


class Int8Linear:
    """As `PackedLinear`, with products of 8-bit integers on an x86 CPU.

    Each row of the weight and of the input has its own scale, so a result does not depend on the
    rest of its batch. Weights get 7 bits, since AVX2 adds pairs of products in 16.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._scales, self._bias = _largest_magnitudes(weight)[:, 0] / 63, bias
        integers = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(integers, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor) -> Tensor:
        scales = _largest_magnitudes(x) / 127
        integers = torch.addcdiv(torch.tensor(128.5), x, scales).to(torch.uint8)  # 128 stands for 0
        weight = self._weight, self._scales, self._zero_points
        y = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 128, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, y, scales, out=y)

    def gelu(self, x: Tensor) -> Tensor:
        return F.gelu(self(x), approximate="tanh")

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        return self(x).add_(other)


def _largest_magnitudes(x: Tensor) -> Tensor:
    """Of each row, and never 0."""
    return torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_(min=1e-12)


def fused_lstm_cell(input_gates: Tensor, hidden_gates: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    """The GPU kernel behind `nn.LSTMCell`. Returns the new hidden state and cell state."""
    return torch.ops.aten._thnn_fused_lstm_cell(input_gates, hidden_gates, cell)[:2]


def silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    """Multiplies `gradient` in place by the derivative of SiLU at `x`."""
    return torch.ops.aten.silu_backward.grad_input(gradient, x, grad_input=gradient)


def gloo_options(host: str, timeout: timedelta) -> Any:
    """Options for a Gloo process group that listens on `host` only."""
    gloo = torch.distributed.ProcessGroupGloo
    options = gloo._Options()  # type: ignore[attr-defined]
    options._devices, options._timeout = [gloo.create_device(host)], timeout
    return options
