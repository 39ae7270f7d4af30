"""CUDA graphs. Our layers are many small kernels, which take longer to launch than to run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor | None]
    output: Tensor


class Replayer:
    """Calls one function of CUDA tensors, and replays its kernels when inputs of the same shapes recur.

    The function must not wait for the GPU, and whatever else it reads, such as weights, must stay in place.
    Only the latest `capacity` shapes are kept. A copy starts empty.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._recordings: dict[tuple[Any, ...], _Recording | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self.capacity,)

    def clear(self) -> None:
        """Free the recordings' memory."""
        self._recordings.clear()

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        key = tuple(None if one is None else (one.shape, one.device) for one in inputs)
        if key not in self._recordings:
            if len(self._recordings) == self.capacity:
                del self._recordings[next(iter(self._recordings))]
            self._recordings[key] = None
            return function(*inputs)
        recording = self._recordings[key] = self._recordings[key] or _record(function, inputs)
        for fixed, given in zip(recording.inputs, inputs, strict=True):
            if fixed is not None and given is not None:
                fixed.copy_(given)
        recording.graph.replay()
        return recording.output.clone()


def _record(function: Callable[..., Tensor], inputs: tuple[Tensor | None, ...]) -> _Recording:
    fixed = [None if one is None else one.clone() for one in inputs]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*fixed)  # Libraries set up their workspaces at a stream's first use.
    with torch.cuda.graph(graph, stream=stream):
        output = function(*fixed)
    return _Recording(graph, fixed, output)
