"""The keys of `train` that are loss terms, and their faults."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import Field
from torch.nn import Module

from ..utils.checked import Checked, check, check_arguments
from ..utils.errors import CasdyfError, Faults
from ..utils.registries import arguments_of, lookup
from .term import Inputs, TermSettings, is_adversarial

Section = dict[str, Any]


class LossSettings(Checked):
    pixel_opt: Any = Field(default={"type": "MultiScaleFrequencyLoss"})
    """A [loss term](losses.md), as is every key that ends in `_opt`."""

    @property
    def losses(self) -> dict[str, Section]:
        """The loss terms, by their keys. `with_more_keys` gives a run's settings those beside `pixel_opt`."""
        return {key: section for key, section in self if key.endswith("_opt") and section is not None}


def _class_and_arguments(section: object, at: str) -> tuple[Any, Section]:
    if not isinstance(section, Mapping):
        raise CasdyfError(f"{at}: expected a section such as {{type: L1Loss}}, or ~ for none, not {section!r}")
    kind = lookup("LOSS", section.get("type"), at)
    if not hasattr(kind, "forward"):
        raise CasdyfError(f"{at}: {section['type']} is not an nn.Module")
    return kind, arguments_of(section)


def read_gan_loss(section: object) -> tuple[Any, Section]:
    """Return the class and arguments of `train.gan_opt`, in a run with a discriminator."""
    at = "train.gan_opt"
    if section is None:
        raise CasdyfError(f"{at}: network_d needs it, such as {{type: GANLoss, gan_type: vanilla, loss_weight: 0.005}}")
    kind, arguments = _class_and_arguments(section, at)
    if not is_adversarial(kind):
        raise CasdyfError(f"{at}: {kind.__name__} takes no target_is_real, so it can't train network_d. GANLoss can.")
    check_arguments(kind, arguments, at)
    return kind, arguments


def read_term(key: str, section: object) -> tuple[Any, Section, TermSettings]:
    """Return a term's class, that class's arguments, and the settings that are left for us to apply."""
    at = f"train.{key}"
    kind, arguments = _class_and_arguments(section, at)
    inputs = Inputs.of(kind, at)
    left_to_us = TermSettings.model_fields.keys() - _keys_taken_by(kind)
    ours = {name: arguments.pop(name) for name in left_to_us if name in arguments}
    check_arguments(kind, arguments, at)
    if arguments.get("reduction") == "none":
        raise CasdyfError(f"{at}.reduction: a term must give one number, so use mean or sum")
    if ours.get("target") is not None and inputs.target is None:
        raise CasdyfError(f"{at}.target: {kind.__name__} takes no target")
    return kind, arguments, check(TermSettings, ours, at)


def _keys_taken_by(kind: Any) -> set[str]:
    """Return the names of a loss's arguments. One with `**kwargs` is taken to pass `loss_weight` on to its parent."""
    parameters = inspect.signature(kind).parameters
    keys = set(parameters)
    has_kwargs = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    if has_kwargs and kind.__init__ is not Module.__init__:
        keys.add("loss_weight")
    return keys


def loss_faults(sections: Mapping[str, object], adversarial: bool = False) -> list[str]:
    """Return what is wrong with `LossSettings.losses`, without building or downloading anything."""
    if not sections and not adversarial:
        return ["train.pixel_opt: a run needs at least one loss term"]
    faults = Faults()
    terms = dict(sections)
    if adversarial:
        with faults.noted():
            read_gan_loss(terms.pop("gan_opt", None))
    for key, section in terms.items():
        with faults.noted():
            read_term(key, section)
    return faults.found
