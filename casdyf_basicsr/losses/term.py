"""One term of the loss: it gives a loss module the outputs and targets that its `forward` takes."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..utils.checked import Checked, unknown
from ..utils.errors import CasdyfError
from ..utils.registries import registered

_BASICSR_CURVES = {"pixel_opt": "l_pix", "perceptual_opt": "l_percep", "gan_opt": "l_g_gan"}


class TermSettings(Checked):
    """Keys that every term takes. They go to the loss itself if it has an argument of that name."""

    loss_weight: float = 1
    all_scales: bool | None = None
    output: str = "result"
    target: str | None = None


@dataclass(frozen=True)
class Named:
    """What a step has beside its images: the network's outputs and the batch's tensors, by name."""

    outputs: Mapping[str, Any] = field(default_factory=dict)
    targets: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Inputs:
    """What a loss's `forward` takes after its first argument."""

    target: str | None
    """The argument for the target."""
    hazy: bool = False
    outputs: tuple[str, ...] = ()
    """Further arguments with no default. The network's outputs of these names fill them."""

    @classmethod
    def of(cls, kind: type[nn.Module], at: str) -> "Inputs":
        """Read the signature of the class's `forward`. `at` is its key in the options, for errors."""
        signature = list(inspect.signature(kind.forward).parameters.values())
        if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in signature[:2]):  # a wrapper's *args
            return cls("target")
        if is_adversarial(kind):
            raise CasdyfError(f"{at}: {kind.__name__} needs a discriminator: set network_d, and make it train.gan_opt")
        parameters = signature[2:]  # after `self` and the prediction
        names = [parameter.name for parameter in parameters]
        target = None
        # WeightedTVLoss's second argument is a mask, and would take the clear image for one without complaint.
        if names and names[0] not in ("weight", "hazy", "kwargs"):
            target = parameters.pop(0).name
        outputs = tuple(parameter.name for parameter in parameters if _asks_for_an_output(parameter))
        return cls(target, "hazy" in names, outputs)


def _asks_for_an_output(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return not is_variadic and parameter.default is parameter.empty and parameter.name != "hazy"


def is_adversarial(kind: Any) -> bool:
    """Whether the loss takes a discriminator's scores, as BasicSR's GANLoss does."""
    return hasattr(kind, "forward") and "target_is_real" in inspect.signature(kind.forward).parameters


class Term(nn.Module):
    """The loss of the section `train.KEY`. It gives one value for each of `names`, its curves."""

    def __init__(self, loss: nn.Module, key: str = "pixel_opt", settings: TermSettings | None = None) -> None:
        super().__init__()
        kind = type(loss)
        self.loss = loss.eval().requires_grad_(False)
        self.key = key
        self.settings = settings or TermSettings()
        self.names = _curve_names(loss, key)
        self.inputs = Inputs.of(kind, f"train.{key}")
        self.on_result = self.settings.output == "result"
        self.target = self.settings.target or ("gt" if self.on_result else self.settings.output)
        self.takes_list = bool(getattr(loss, "all_scales", False))
        self.all_scales = self.takes_list if self.settings.all_scales is None else self.settings.all_scales
        # Not inherited: a subclass may well wait for the GPU.
        self.graphs = bool(vars(kind).get("graphs"))
        # These losses compare value with value, so shapes must fit. A user's loss may take any shapes.
        self._compares_values = kind.__module__.startswith(("basicsr.", "casdyf_basicsr."))

    def further_outputs(self, named: Named) -> list[str]:
        """Return the outputs that fill arguments by name. In `forward(pred, t, A)`, the second argument is one too."""
        second = self.inputs.target
        is_output = second in named.outputs and second != self.settings.output and self.settings.target is None
        if second and is_output:
            return [second, *self.inputs.outputs]
        return list(self.inputs.outputs)

    def forward(self, images: list[Tensor], clear: Tensor, hazy: Tensor, named: Named) -> list[Tensor]:
        output = images if self.on_result and self.all_scales else self._output(self.settings.output, named)
        output = _in_dtype(output, clear.dtype)
        further = {name: _in_dtype(self._output(name, named), clear.dtype) for name in self.further_outputs(named)}
        target = None
        if self.inputs.target is not None and self.inputs.target not in further:
            target = self._target({"gt": clear, "lq": hazy, **named.targets})

        scales = output if isinstance(output, list) else [output]
        if self.takes_list:
            values = self._values(scales, target, hazy, further)
        elif self.all_scales:
            values = self._summed_over(scales, target, hazy, further)
        else:
            values = self._values(output, target, hazy, further)
        weight = self.settings.loss_weight
        return values if weight == 1 else [weight * value for value in values]

    def _summed_over(
        self, scales: list[Tensor], target: Tensor | None, hazy: Tensor, further: Mapping[str, Any]
    ) -> list[Tensor]:
        """Call the loss on each scale, with the target and the hazy image shrunk to it, and add up each curve."""
        by_scale = []
        for scale in scales:
            small_target = None if target is None else at_size_of(scale, target)
            small_hazy = at_size_of(scale, hazy) if self.inputs.hazy else hazy
            by_scale.append(self._values(scale, small_target, small_hazy, further))
        return [reduce(torch.add, curve) for curve in zip(*by_scale, strict=True)]

    def _output(self, name: str, named: Named) -> Any:
        if name not in named.outputs:
            raise CasdyfError(
                f"train.{self.key}: {unknown('output', name, named.outputs)}. "
                "A network names its outputs by returning a dict (see docs/outputs.md)."
            )
        return named.outputs[name]

    def _target(self, batch: Mapping[str, Tensor]) -> Tensor:
        if self.target not in batch:
            raise CasdyfError(
                f"train.{self.key}: the items of datasets.train hold no tensor {self.target!r} to be its target. "
                f"Name another as train.{self.key}.target or, for t and A, set dataroot_t (see docs/outputs.md)."
            )
        return batch[self.target]

    def _values(self, output: Any, target: Tensor | None, hazy: Tensor, further: Mapping[str, Any]) -> list[Tensor]:
        """Call the loss once, and return a value for each curve."""
        keywords = {**further, "hazy": hazy} if self.inputs.hazy else further
        if target is None:
            returned = self.loss(output, **keywords)
        else:
            if self._compares_values and not self.takes_list:
                output, target = self._of_one_shape(output, target)
            returned = self.loss(output, target, **keywords)
        values = [self._scalar(part) for part in _parts_of(returned) if part is not None]
        if not values:
            raise CasdyfError(f"train.{self.key} gives no value: are all its weights 0? To drop it, set it to ~.")
        return values if len(self.names) > 1 else [reduce(torch.add, values)]

    def _of_one_shape(self, output: Any, target: Tensor) -> tuple[Tensor, Tensor]:
        """Broadcast axes of size 1, and refuse any other difference in shape.

        PyTorch would also broadcast N×3 against N×3×1×1, and so compare each image with all the others.
        """
        if isinstance(output, Tensor) and output.shape == target.shape:
            return output, target
        if isinstance(output, Tensor) and _can_broadcast(output, target):
            return torch.broadcast_tensors(output, target)
        raise CasdyfError(
            f"train.{self.key}: the output {self.settings.output} is {shape_of(output)}, but its target {self.target} "
            f"is {shape_of(target)}. Reshape the output or, for a smaller map or a list, set all_scales: true."
        )

    def _scalar(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise CasdyfError(f"train.{self.key} must give a tensor of one number, not {found}. Use reduction: mean.")
        return value.reshape(())


def _curve_names(loss: nn.Module, key: str) -> list[str]:
    """Return a term's names in the log. BasicSR's PerceptualLoss has a second curve, for its style loss."""
    name = _BASICSR_CURVES.get(key, f"l_{key.removesuffix('_opt')}")
    if getattr(loss, "style_weight", 0) > 0 and type(loss) is registered("LOSS").get("PerceptualLoss"):
        style = "l_style" if key == "perceptual_opt" else f"{name}_style"
        return [name, style] if getattr(loss, "perceptual_weight", 0) > 0 else [style]
    return [name]


def _parts_of(returned: Any) -> Iterable[Any]:
    """Return what a loss gave, which may be one value, or a dict, tuple or list of them."""
    if isinstance(returned, Mapping):
        return returned.values()
    if isinstance(returned, tuple | list):
        return returned
    return [returned]


def _can_broadcast(output: Tensor, target: Tensor) -> bool:
    if output.ndim != target.ndim or len(output) != len(target):
        return False
    sizes = zip(output.shape, target.shape, strict=True)
    return all(first == second or 1 in (first, second) for first, second in sizes)


def at_size_of(output: Tensor, image: Tensor) -> Tensor:
    """Resize `image` to the height and width of `output`, if both are N×C×H×W."""
    if output.shape[2:] == image.shape[2:] or not output.ndim == image.ndim == 4:
        return image
    return F.interpolate(image, output.shape[2:], mode="bilinear", align_corners=False)


def shape_of(value: Any) -> str:
    """Describe an output for a message, such as `8×3×256×256`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shape_of, value))}]"
    if isinstance(value, Tensor):
        return "×".join(map(str, value.shape)) or "one number"
    return f"a {type(value).__name__}"


def _in_dtype(output: Any, dtype: torch.dtype) -> Any:
    if isinstance(output, list | tuple):
        return [_in_dtype(part, dtype) for part in output]
    return output.to(dtype) if isinstance(output, Tensor) and output.is_floating_point() else output
