"""Count what one forward and backward pass asks of a GPU. It needs none: nothing is computed.

python scripts/count_step.py [ROW ...]
"""

import sys
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface
from yardstick import Yardstick

from casdyf_basicsr import fast
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.fast.ops.backend import Backend
from casdyf_basicsr.losses import MultiScaleFrequencyLoss
from casdyf_basicsr.models.settings import TrainSettings
from casdyf_basicsr.models.train_step import TrainStep


@dataclass
class Row:
    shape: tuple[int, int, int, int] = (8, 3, 256, 256)
    backend: Backend = "generic"
    recompute: bool = False
    baseline: bool = False


ROWS = {
    "baseline": Row(baseline=True),
    "ours": Row(),
    "batch-2": Row((2, 3, 256, 256)),
    "recompute": Row(recompute=True),
    "dense-haze": Row((2, 3, 600, 800)),
    "dense-haze-recompute": Row((2, 3, 600, 800), recompute=True),
    "kernels": Row(backend="triton"),
}


class Traffic(TorchDispatchMode):
    """Each operation counts its inputs and outputs once. Views and bare allocations are free."""

    changes_no_values = True

    def __init__(self) -> None:
        super().__init__()
        self.operations = Counter[str]()
        self.moved = 0
        self.peak = 0
        self._live_bytes = 0
        self._live: set[int] = set()

    def add(self, name: str, values: Iterable[Any]) -> None:
        tensors = [value for value in values if isinstance(value, Tensor)]
        self.operations[name] += 1
        self.moved += sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if not (operation.is_view or any(word in operation.name() for word in ("empty", "prim::", "unsafe_view"))):
            self.add(operation.name(), tree_leaves((args, result)))
        for storage in (value.untyped_storage() for value in tree_leaves(result) if isinstance(value, Tensor)):
            if id(storage) not in self._live:
                self._live.add(id(storage))
                self._live_bytes += storage.nbytes()
                weakref.finalize(storage, self._freed, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._live_bytes)
        return result

    def _freed(self, key: int, size: int) -> None:
        self._live.discard(key)
        self._live_bytes -= size


def count(row: Row) -> tuple[Traffic, int]:
    """Return the traffic, and the bytes that the forward pass keeps for the backward pass."""
    network = Yardstick(CasDyFNet()) if row.baseline else CasDyFNet()
    precision = "fp32" if row.baseline else "fp16"
    settings = TrainSettings.model_validate({"total_iter": 2, "precision": precision, "recompute": row.recompute})
    loss = MultiScaleFrequencyLoss()

    def losses(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"l_pix": loss(step.call("g", batch["lq"]), batch["gt"])}

    step = TrainStep({"g": network}, None, [], settings, losses, known_losses=True)
    step.feed({"train": {key: torch.rand(2, 3, 8, 8) for key in ("lq", "gt")}})
    step.find_gradient()  # the first step learns which weights to cast together
    traffic = Traffic()
    kept = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[id(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()
        return tensor

    def count_launch(*arguments: Any, **sizes: Any) -> None:
        traffic.add("kernel", arguments)

    # Triton launches a kernel as `kernel[grid](arguments)`.
    launch = patch.object(KernelInterface, "__getitem__", lambda kernel, grid: count_launch)
    with FakeTensorMode(allow_non_fake_inputs=True), fast.using(row.backend), launch:
        step.feed({"train": {key: torch.rand(row.shape) for key in ("lq", "gt")}})
        with traffic, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            step.find_gradient()
    return traffic, sum(kept.values())


if __name__ == "__main__":
    for name in sys.argv[1:] or ROWS:
        traffic, kept = count(ROWS[name])
        print(
            f"{name}: {traffic.operations.total():,} operations, {traffic.moved / 1e9:.0f} GB moved, "
            f"{kept / 2**30:.1f} GiB kept, {traffic.peak / 2**30:.1f} GiB at the peak",
            flush=True,
        )
