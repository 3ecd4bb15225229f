"""The things that can be compared. Each gives a result for each image of the test set."""

from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from os.path import commonprefix
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ... import weights
from ...data import PairedHazeDataset
from ...data.pairing import Partners, folder_and_stem
from ...data.sources import open_source
from ...images import to_array, to_tensor
from ...inference import Restorer
from ...inference.dark_channel import dark_channel_prior
from ...utils.errors import CasdyfError, one_line
from .settings import DCP

Method = Callable[[int, Tensor], Tensor]
"""From an image's index and its hazy version, 3×H×W, to the result."""


def is_folder(source: str) -> bool:
    return source != DCP and Path(source).expanduser().is_dir()


def open_method(source: str, dataset: PairedHazeDataset, device: torch.device) -> Method:
    return _results_in(source, dataset) if is_folder(source) else computed_by(source, device)[0]


def computed_by(source: str, device: torch.device) -> tuple[Method, nn.Module | None]:
    if source == DCP:
        return lambda _, hazy: to_tensor(dark_channel_prior(to_array(hazy, "float32"))), None
    network = _load_any_network(Path(source).expanduser()).to(device)
    restorer = Restorer(network, exact=True)
    return lambda _, hazy: restorer(hazy[None])[0], network


def _results_in(folder: str, dataset: PairedHazeDataset) -> Method:
    """A result is named as its hazy image, maybe with a suffix that all share, or as a clear image with one haze."""
    results = open_source(folder)
    partners = Partners(results.names, results.root)
    ending = commonprefix([folder_and_stem(name)[1][::-1] for name in results.names])[::-1]  # noqa: RUF071
    suffixes = [ending[at:] for at, sign in enumerate(ending) if sign in "_-"]
    hazes = Counter(clear for _, clear in dataset.pairs)
    names = []
    for hazy, clear in dataset.pairs:
        subfolder, stem = folder_and_stem(hazy)
        stems = [Path(hazy).name.casefold(), stem, *(stem + suffix for suffix in suffixes)]
        if hazes[clear] == 1:
            stems.append(folder_and_stem(clear)[1])
        names.append(partners.find(subfolder, stems, dataset.hazy.path(hazy)))
    for name, uses in Counter(names).items():
        if uses > 1:
            raise CasdyfError(f"{results.path(name)} would count as the result of {uses} images.")

    def read(index: int, hazy: Tensor) -> Tensor:
        result = to_tensor(results.rgb(names[index]))
        if result.shape != hazy.shape:
            sizes = ["{2}×{1}".format(*image.shape) for image in (result, hazy)]
            raise CasdyfError(f"{results.path(names[index])} is {sizes[0]}, but its hazy image is {sizes[1]}.")
        return result

    return read


def _load_any_network(path: Path) -> nn.Module:
    content = weights.read_tensors(path)
    try:
        ours = weights.read_checkpoint(path).network is not None
    except CasdyfError:  # spandrel knows more ways of nesting weights
        ours = False
    if ours:
        return weights.load_network(path)
    if find_spec("spandrel") is None:
        raise CasdyfError(f'DehazeModel did not save {path}. For other networks, run pip install ".[spandrel]".')
    import spandrel

    if find_spec("spandrel_extra_arches") is not None:
        import spandrel_extra_arches

        spandrel_extra_arches.install(ignore_duplicates=True)
    try:
        model = spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(content))
    except (spandrel.UnsupportedModelError, RuntimeError, KeyError) as error:
        raise CasdyfError(f"DehazeModel did not save {path}, and spandrel can't load it: {one_line(error)}") from error
    if not isinstance(model, spandrel.ImageModelDescriptor) or (model.scale, model.input_channels) != (1, 3):
        raise CasdyfError(f"{path} holds a {model.architecture.name} that does not map RGB to RGB of the same size.")
    return _Spandrel(model).eval()


class _Spandrel(nn.Module):
    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.model, self._padded_call = descriptor.model, descriptor

    def forward(self, hazy: Tensor) -> Tensor:
        return self._padded_call(hazy.clone())  # some work in place
