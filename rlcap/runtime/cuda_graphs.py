"""CUDA graphs. A token's step is dozens of small kernels, which take longer to launch than to run.

A function is recorded when its tensors come in the same shapes again, and replayed from then on. It
may depend on their values only through kernels. On other devices it is just called.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_GRAPHS = 8  # each keeps its memory; further shapes run without one


class CudaGraphed:
    """A result is valid until the next call with the same shapes, which overwrites it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], Callable[..., Any]] = {}
        self._seen: set[tuple[torch.Size, ...]] = set()

    def __call__(self, *tensors: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        if tensors[0].is_cuda and shapes not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            if shapes in self._seen:
                self._graphs[shapes] = self._record(tuple(tensor.clone() for tensor in tensors))
            self._seen.add(shapes)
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
