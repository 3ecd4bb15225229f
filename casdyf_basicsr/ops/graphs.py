"""CUDA graphs: one launch in place of a few thousand."""

from collections.abc import Callable

import torch


class Replayed:
    """Calls `work` plainly once, so that it can compile and allocate; records the second call; replays from then on.

    `work` must read and write only tensors that outlive it, and never wait for the GPU.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if not self._warm:
            self._work()
            self._warm = True
            return
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            # The loader's and NCCL's threads go on calling CUDA meanwhile.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._work()
            self._graph = graph
        self._graph.replay()
