"""Which device and number format to compute with."""

import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.runtime.memory import keep_freed_memory
from rlcap.runtime.torch_internals import copy_all, cpu_has_bfloat16

_DYNAMIC_SHAPE_DEVICES = {"cpu"}


def default_device(choice: str | torch.device | None = None) -> torch.device:
    """The user's choice, or else a GPU if there is one that torch can use."""
    if choice is None:
        if not torch.cuda.device_count():  # it also counts cards whose driver is too old
            return torch.device("cpu")
        if problem := gpu_problem():
            say_cpu_is_used(problem)
        return torch.device("cpu" if problem else "cuda")
    try:
        return torch.empty(0, device=choice).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {choice} cannot be used: {error}") from None


def gpu_problem() -> str | None:
    """Why torch cannot compute on this machine's GPU, as one line, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA, and rlcap uses no other kind of GPU"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error at length
            torch.ones(1, device="cuda").item()  # a card that torch has no kernels for fails here
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"torch cannot use the GPU ({reason})"
    return None


@cache  # once, however many steps of a command find the problem
def say_cpu_is_used(problem: str) -> None:
    say(f"Using the CPU: {problem}.")


def compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """`auto` is bfloat16 only where the hardware supports it, since emulating it is slow."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def has_fixed_shapes(device: torch.device) -> bool:
    """Whether to keep finished rows as padding, so that no shape depends on the data.

    A CPU is faster when it drops them. A GPU would have to wait while the host counts them.
    """
    return device.type not in _DYNAMIC_SHAPE_DEVICES


def rows_at_once(device: torch.device) -> int:
    """How many captions a small network takes in one batch. It suits a CPU's cache."""
    return 2048 if device.type == "cpu" else 32_768


def freeze[Model: torch.nn.Module](model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """Prepares a model for inference, in place. Its buffers stay in float32."""
    for parameter in model.to(device).eval().requires_grad_(False).parameters():
        parameter.data = parameter.data.to(dtype)
    return model


@torch.no_grad()
def copy_weights(parameters: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    """Sets each parameter to its value, in place."""
    copy_all(list(parameters), list(values))


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """For training: float32 weights, and matrix products in `dtype`."""
    # A CUDA graph cannot be recorded while autocast caches its cast weights.
    enabled = dtype == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError, which only its message identifies."""
    on_the_cpu = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return on_the_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)


def configure_process(threads: int) -> None:
    """Sets the thread count and the allocator of a process that trains."""
    torch.set_num_threads(threads)
    keep_freed_memory()


def on_cpu(state: Any) -> Any:
    """A copy of a state dict that a process without a GPU can receive."""
    if isinstance(state, dict):
        return {key: on_cpu(value) for key, value in state.items()}
    return state.detach().to("cpu", copy=True) if isinstance(state, Tensor) else state
