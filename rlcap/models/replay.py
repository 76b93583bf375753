"""CUDA graphs. A token's step is dozens of small kernels, which take longer to launch than to run.

A function is recorded once for each shape of its tensors, and replayed from then on. It may not
depend on their values in any other way than through kernels. On other devices it is just called.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_MOST_GRAPHS = 8  # each keeps its memory; further shapes run without one


class Replayed:
    """For inference. A result is valid until the next call, which overwrites it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], Callable[..., Any]] = {}

    def __call__(self, *tensors: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        if tensors[0].is_cuda and shapes not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            self._graphs[shapes] = self._record(tuple(tensor.clone() for tensor in tensors))
        return self._graphs.get(shapes, self._function)(*tensors)

    def _record(self, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        aside, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            self._function(*inputs)  # lets cuBLAS set itself up, which cannot be recorded
        torch.cuda.current_stream().wait_stream(aside)
        with torch.cuda.graph(graph):
            result = self._function(*inputs)

        def replay(*tensors: Tensor) -> Any:
            torch._foreach_copy_(inputs, tensors)
            graph.replay()
            return result

        return replay


class ReplayedWithGradients(Replayed):
    """For a function of `model`'s weights, whose backward pass is recorded too."""

    def __init__(self, function: Callable[..., Any], model: nn.Module) -> None:
        super().__init__(partial(function, model))
        self._model = model

    def _record(self, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        # torch finds the weights through a module, whose `forward` it replaces.
        holder = nn.ModuleList([self._model])
        holder.forward = self._function  # type: ignore[method-assign]
        with torch.random.fork_rng(
            [inputs[0].device]
        ):  # the trial runs would use up dropout's draws
            return torch.cuda.make_graphed_callables(holder, inputs)  # type: ignore[return-value]
