"""CUDA graphs, for functions whose many small kernels take longer to launch than to run."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlcap.runtime.torch_internals import copy_all


class CudaGraphed:
    """Wraps a function of tensors. On a CPU, or if not `enabled`, it only calls the function.

    The second call with the same shapes records a graph, and later calls replay it. So the function
    must not branch on its tensors' values, and the next call overwrites its result.
    """

    def __init__(
        self, function: Callable[..., Any], enabled: bool = True, max_graphs: int = 8
    ) -> None:
        """Each graph keeps its inputs and results, so shapes after `max_graphs` get none."""
        self.function, self._max_graphs = function, max_graphs if enabled else 0
        self._pool: Any = None  # the graphs' working memory, which they share
        self._graphs: dict[tuple[torch.Size, ...], Callable[..., Any]] = {}
        self._seen: set[tuple[torch.Size, ...]] = set()

    def __call__(self, *tensors: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        has_room = len(self._graphs) < self._max_graphs
        if tensors[0].is_cuda and shapes not in self._graphs and has_room:
            if shapes in self._seen:
                self._graphs[shapes] = self._record(tuple(tensor.clone() for tensor in tensors))
            self._seen.add(shapes)
        return self._graphs.get(shapes, self.function)(*tensors)

    def _record(self, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        side_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            self.function(*inputs)  # a warm-up, since cuBLAS's set-up cannot be recorded
        torch.cuda.current_stream().wait_stream(side_stream)
        recording = torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local")
        with _no_collection(), recording:
            result = self.function(*inputs)
        self._pool = graph.pool()

        def replay(*tensors: Tensor) -> Any:
            copy_all(inputs, tensors)
            graph.replay()
            return result

        return replay


@contextmanager
def _no_collection() -> Iterator[None]:
    """If the garbage collector freed an old graph during a recording, the recording would fail."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
