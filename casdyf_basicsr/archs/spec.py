"""What the rest of the package may know about a network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..utils.checked import Checked
from ..utils.errors import CasdyfError
from .padding import pad_to_multiple, padded_side

Weights = Mapping[str, Tensor]
Outputs = Tensor | Sequence[Tensor] | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Contract:
    """How to build, load and run a network. A class declares one as its attribute `contract`."""

    settings: type[Checked] | None = None
    """The schema of its arguments. An instance keeps the checked values as `settings`."""
    recognise: Callable[[Weights], dict[str, Any] | None] = lambda weights: None
    """The arguments that build the network which holds these tensors, or None if they are another network's."""
    guesses: Mapping[str, str] = field(default_factory=dict)
    """Arguments that the tensors can't tell, each with the error for when neither the user nor the file's name does."""
    convert: Callable[[Weights], Weights] = lambda weights: weights
    """Renames its authors' tensors to its own, and passes its own through. It raises ValueError on a misfit."""
    to_authors: Callable[[Any], dict[str, Any]] | None = None
    """What a file for its authors' code holds. It raises ValueError for a variant that their code lacks."""

    input_range: tuple[float, float] = (0, 1)
    """The values of black and white in its input."""
    output_range: tuple[float, float] = (0, 1)
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None
    """The mean and deviation of R, G and B, if it takes and gives `(x - mean) / deviation`. It replaces both ranges."""
    result: int = -1
    """Which output is the result, if there are several. Other RGB outputs are taken for its smaller versions."""

    multiple: int = 1
    """To restore an image, its sides are padded to a multiple of this."""
    smallest: int = 1
    """The shortest side that it takes. Smaller images are padded."""
    padding: Literal["reflect", "replicate", "constant"] = "reflect"
    train_multiple: int = 1
    """Training crops are never padded, so their sides must be a multiple of this."""
    train_smallest: int = 1
    least_batch: int = 1
    """The fewest images that it can train on at a time."""

    half: bool = False
    """It supports float16 autocast."""
    graphs: bool = False
    """It can be recorded as a CUDA graph: it never waits for the GPU, and its work depends on shapes alone."""

    parts: Mapping[str, str] = field(default_factory=dict)
    """For `analyze`: names of its parts, each with a pattern for their modules' paths. The first match counts."""
    filters: Callable[[Any], Sequence[nn.Conv2d]] = lambda network: ()
    """For `analyze`: the 3×3 convolutions whose frequency response is worth drawing."""
    branchings: Callable[[Any], Sequence[tuple[nn.Module, int]]] = lambda network: ()
    """For `analyze`: modules whose output is several branches side by side, and how many. The largest comes first."""

    def trains_on(self, sides: Sequence[int]) -> bool:
        return all(side % self.train_multiple == 0 and side >= self.train_smallest for side in sides)


def same_sides(multiple: int, smallest: int) -> dict[str, Any]:
    """Return the contract's fields for a network whose training crops need the sides that images are padded to."""
    return {"multiple": multiple, "smallest": smallest, "train_multiple": multiple, "train_smallest": smallest}


class Network(nn.Module):
    """A network that keeps its contract: to callers it is RGB in [0, 1], in and out. Subclasses write `compute`.

    In eval mode it takes any size and returns one tensor of that size, not clamped.
    In train mode a network with several outputs returns them as a list, with the result last.
    If some are no images, it returns a dict: those by their names, and the images under `result`.
    """

    contract = Contract()

    def compute(self, hazy: Tensor) -> Outputs:
        """The network itself, in its own range and on a size that it takes."""
        raise NotImplementedError

    def forward(self, hazy: Tensor) -> Tensor | list[Tensor] | dict[str, Any]:
        contract = self.contract
        height, width = hazy.shape[2:]
        if not self.training:
            images, _ = self._outputs(_pad(hazy, contract))
            return images[-1][:, :, :height, :width]
        if not contract.trains_on((height, width)):
            raise CasdyfError(
                f"{class_name(self)} trains on sides that are multiples of {contract.train_multiple}, "
                f"from {contract.train_smallest} up; got {height}×{width}."
            )
        images, named = self._outputs(hazy)
        result = images if len(images) > 1 else images[0]
        return {"result": result, **named} if named else result

    def at_strength(self, hazy: Tensor, strength: Tensor) -> Tensor:
        """Return the result with more or less haze removed: none at a `strength` of 0, and the usual amount at 1."""
        return torch.lerp(hazy, self(hazy).clamp(0.0, 1.0), strength)

    def _outputs(self, hazy: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
        """Return the images, with the result last, and the other outputs. Those from a list are named by position."""
        listed, named = split_outputs(self.compute(_into_range(hazy, self.contract)))
        others = {str(position): x for position, x in enumerate(listed)}
        result_position = self.contract.result if len(listed) > 1 else 0
        result = others.pop(list(others)[result_position])
        if not self.training:
            return [_out_of_range(result, self.contract)], {}
        if not (isinstance(result, Tensor) and result.shape[:2] == hazy.shape[:2]):
            raise CasdyfError(
                f"{class_name(self)}'s result is no RGB image. Return a dict, with the image under 'result'."
            )
        images = [others.pop(name) for name, x in list(others.items()) if _is_image(x)]
        named = {name: x for name, x in (others | named).items() if x is not None}
        return [_out_of_range(x, self.contract) for x in (*images, result)], named


def class_name(network: nn.Module) -> str:
    """Return the name for messages: that of the user's class, and never that of a wrapper of ours."""
    return network._get_name()


def split_outputs(outputs: Outputs) -> tuple[list[Any], dict[str, Any]]:
    """Return what a network gave as a list, or under `result`, and what it gave under other names."""
    named = {str(name): x for name, x in outputs.items()} if isinstance(outputs, Mapping) else {"result": outputs}
    if "result" not in named:
        raise CasdyfError(
            f"The network returns a dict of {', '.join(named)}. Its dehazed image must be named 'result'."
        )
    result = named.pop("result")
    return list(result) if isinstance(result, list | tuple) else [result], named


def _is_image(x: Any) -> bool:
    """Return whether `x` is a batch of RGB images. N×3×1×1 is none: it is a colour, such as the airlight."""
    return isinstance(x, Tensor) and x.ndim == 4 and x.shape[1] == 3 and x.shape[2:] != (1, 1)


def standardise(image: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """Return `(image - mean) / deviation`. It uses plain numbers, as a CUDA graph can't copy a tensor to the GPU."""
    return torch.stack([(image[:, c] - mean[c]) / deviation[c] for c in range(3)], 1)


def _into_range(hazy: Tensor, contract: Contract) -> Tensor:
    if contract.normalisation:
        return standardise(hazy, *contract.normalisation)
    return _rescale(hazy, (0, 1), contract.input_range)


def _out_of_range(output: Tensor, contract: Contract) -> Tensor:
    if contract.normalisation:
        mean, deviation = contract.normalisation
        return torch.stack([output[:, c].float() * deviation[c] + mean[c] for c in range(3)], 1)
    return _rescale(output, contract.output_range, (0, 1))


def _rescale(x: Tensor, old: tuple[float, float], new: tuple[float, float]) -> Tensor:
    return x if tuple(old) == tuple(new) else (x - old[0]) * ((new[1] - new[0]) / (old[1] - old[0])) + new[0]


def _pad(hazy: Tensor, contract: Contract) -> Tensor:
    if contract.padding == "reflect":
        return pad_to_multiple(hazy, contract.multiple, contract.smallest)
    rows, columns = (padded_side(side, contract.multiple, contract.smallest) - side for side in hazy.shape[2:])
    return F.pad(hazy, (0, columns, 0, rows), mode=contract.padding)
