"""What a run minimises: the sum of its loss terms."""

import logging
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.error import URLError

import torch
from torch import Tensor, nn

from ..utils.errors import CasdyfError, one_line
from .settings import read_gan_loss, read_term
from .term import Named, Term, shape_of

logger = logging.getLogger("basicsr")


class Objective(nn.Module):
    """Computes each term. `names` are their curves in the log, and `graphs` says if a CUDA graph can capture them."""

    def __init__(self, *losses: nn.Module, gan_loss: nn.Module | None = None) -> None:
        """A loss that is not yet a `Term` counts as `pixel_opt`. `gan_loss` is left to the model to compute."""
        super().__init__()
        terms = [loss if isinstance(loss, Term) else Term(loss) for loss in losses]
        self.terms = nn.ModuleList(terms)
        self._terms = terms  # the same, with their type
        self.gan_loss = gan_loss
        self.names = [name for term in terms for name in term.names]
        self.graphs = all(term.graphs for term in terms)
        self.summary = _summary(terms, gan_loss)
        self._has_logged_outputs = False
        self._refuse_shared_curves()

    def _refuse_shared_curves(self) -> None:
        for name, uses in Counter(self.names).items():
            if uses > 1:
                keys = " and ".join(f"train.{term.key}" for term in self._terms if name in term.names)
                raise CasdyfError(f"{keys} would share the curve {name}. Rename one.")

    def forward(self, images: list[Tensor], clear: Tensor, hazy: Tensor, named: Named | None = None) -> list[Tensor]:
        """Return a value for each of `names`. `images` are the network's scales, and end with the result."""
        named = named or Named()
        named = Named({"result": images[-1], **named.outputs}, named.targets)
        values = [value for term in self.terms for value in term(images, clear, hazy, named)]
        if not self._has_logged_outputs:
            self._log_outputs(images, named)
            self._has_logged_outputs = True
        return values

    def _log_outputs(self, images: list[Tensor], named: Named) -> None:
        """Say what each output was taken for, since only the user knows whether that is right."""
        outputs = {**named.outputs, "result": images if len(images) > 1 else images[0]}
        logger.info(f"Outputs: {'; '.join(f'{name} is {shape_of(x)}' for name, x in outputs.items())}.")
        read = {"result"}
        for term in self._terms:
            read.add(term.settings.output)
            read.update(term.further_outputs(named))
        for name in named.outputs:
            if name not in read:
                logger.warning(f"No loss reads the output {name}. To train on it, give a term `output: {name}`.")


def _summary(terms: list[Term], gan_loss: nn.Module | None) -> str:
    """Return the sum as the log shows it, such as `l_pix (L1Loss) + l_g_gan (GANLoss)`."""
    parts = [f"{' + '.join(term.names)} ({type(term.loss).__name__})" for term in terms]
    if gan_loss is not None:
        parts.append(f"l_g_gan ({type(gan_loss).__name__})")
    return " + ".join(parts)


def build_objective(sections: Mapping[str, Mapping[str, Any]], adversarial: bool = False) -> Objective:
    """Build the `train.*_opt` sections, and leave the random number generator as it was."""
    sections = dict(sections)
    terms = []
    gan_loss = None
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated", module="torchvision")  # how BasicSR asks for VGG
        if adversarial:
            kind, arguments = read_gan_loss(sections.pop("gan_opt"))
            gan_loss = _build("gan_opt", kind, arguments)
        for key, section in sections.items():
            kind, arguments, settings = read_term(key, section)
            terms.append(Term(_build(key, kind, arguments), key, settings))
    return Objective(*terms, gan_loss=gan_loss)


def _build(key: str, kind: Any, arguments: Mapping[str, Any]) -> nn.Module:
    try:
        return kind(**arguments)
    except (URLError, ConnectionError, TimeoutError) as error:
        raise CasdyfError(
            f"train.{key}: {kind.__name__} could not download its weights: {one_line(error)}. Fetch them on another "
            f"machine and put them in {Path(torch.hub.get_dir(), 'checkpoints')} (see docs/losses.md)."
        ) from error
    except Exception as error:  # BasicSR's losses check their arguments by crashing on them
        reason = f"{type(error).__name__}: {one_line(error)}"
        raise CasdyfError(f"train.{key}: {kind.__name__} could not be built from {arguments}: {reason}") from error
