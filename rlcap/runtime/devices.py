"""Which device and number format to compute with."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from rlcap.runtime.errors import UserError
from rlcap.runtime.memory import keep_freed_memory

Model = TypeVar("Model", bound=torch.nn.Module)

_DROPS_ROWS = {"cpu"}


def default_device(choice: str | torch.device | None = None) -> torch.device:
    """The user's choice, or else a GPU if there is one."""
    if choice is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=choice).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {choice} cannot be used: {error}") from None


def compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """With `auto`, bfloat16 where the hardware has it natively. Emulated, it is the slower one."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def has_fixed_shapes(device: torch.device) -> bool:
    """Whether to compute on padding rather than let shapes depend on the data.

    A CPU gains from every row that it can drop. A GPU would stall to tell the host how many remain.
    """
    return device.type not in _DROPS_ROWS


def rows_at_once(device: torch.device) -> int:
    """How many captions to write in one batch. It bounds memory, and suits a CPU's cache."""
    return 2048 if device.type == "cpu" else 32_768


def freeze(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """Readies a model for inference, in place. Its buffers, the features' moments, stay float32."""
    for parameter in model.to(device).eval().requires_grad_(False).parameters():
        parameter.data = parameter.data.to(dtype)
    return model


@torch.no_grad()
def copy_weights(model: torch.nn.Module, weights: Iterable[torch.Tensor]) -> None:
    """Sets a model's parameters in their order. A GPU does it in one kernel."""
    torch._foreach_copy_(list(model.parameters()), list(weights))


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """For training: float32 weights, and matrix products in `dtype`."""
    # A CUDA graph cannot be recorded with the cache of cast weights on.
    enabled = dtype == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it on a GPU, and only a message on a CPU."""
    of_cpu = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return of_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)


def configure_process(threads: int) -> None:
    """Readies a process that trains for computing on the CPU."""
    torch.set_num_threads(threads)
    keep_freed_memory()


def on_cpu(state: Any) -> Any:
    """A copy of a state dict that a process without a GPU can receive."""
    if isinstance(state, dict):
        return {key: on_cpu(value) for key, value in state.items()}
    return state.to("cpu", copy=True) if isinstance(state, torch.Tensor) else state
