"""Count what one forward and backward pass at batch 8 and 256×256 asks of a GPU. It needs none: nothing is computed.

python scripts/count_step.py
"""

from collections.abc import Iterable
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface

from casdyf_basicsr import ops
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.archs.casdyf.plain import PlainCasDyFNet
from casdyf_basicsr.losses import MultiScaleFrequencyLoss


class Traffic(TorchDispatchMode):
    """Each operation counts its inputs and outputs once. Views and bare allocations are free."""

    operations = moved = 0

    def add(self, values: Iterable[Any]) -> None:
        tensors = [value for value in values if isinstance(value, Tensor)]
        self.operations += 1
        self.moved += sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        free = operation.is_view or any(word in operation.name() for word in ("empty", "prim::", "unsafe_view"))
        if not free:
            self.add(tree_leaves((args, result)))
        return result


def count(network: nn.Module, half: bool, kernels: bool) -> str:
    traffic, kept = Traffic(), {}

    def keep(tensor: Tensor) -> Tensor:
        kept[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    launch = patch.object(KernelInterface, "__getitem__", lambda *_: lambda *args, **_: traffic.add(args))
    with FakeTensorMode(allow_non_fake_inputs=True), ops.using("triton" if kernels else "gpu"), launch:
        hazy, clear = torch.rand(2, 8, 3, 256, 256).unbind()
        with traffic, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            with torch.autocast("cpu", torch.float16, enabled=half):
                outputs = network(hazy)
            torch.autograd.grad(MultiScaleFrequencyLoss()(outputs, clear), list(network.parameters()))
    kept_bytes = sum(storage.nbytes() for storage in kept.values())
    return f"{traffic.operations:,} operations, {traffic.moved / 1e9:.0f} GB moved, {kept_bytes / 2**30:.1f} GiB kept"


if __name__ == "__main__":
    print("baseline, float32:", count(PlainCasDyFNet(CasDyFNet()), half=False, kernels=False))
    print("ours, float32:    ", count(CasDyFNet(), half=False, kernels=False))
    print("ours, float16:    ", count(CasDyFNet(), half=True, kernels=False))
    print("fast GPU path:    ", count(CasDyFNet(), half=True, kernels=True))
