"""A network's weights as the bytes of a safetensors file."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def as_safetensors(
    weights: Mapping[str, Tensor],
    constants: Mapping[str, Tensor],
    dtype: torch.dtype = torch.float32,
) -> bytes:
    """`weights` are converted to `dtype`, and `constants` keep their own."""
    # Each tensor is copied, since safetensors refuses an LSTM's weights in cuDNN's shared buffer.
    copies = {name: each.detach().to("cpu", dtype, copy=True) for name, each in weights.items()}
    return safetensors.torch.save(copies | {name: each.cpu() for name, each in constants.items()})
