"""The things that can be compared. Each gives a result for each image of a test set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ... import weights
from ...data import PairedHazeDataset
from ...data.sampling import SampledFiles
from ...data.sources import open_source
from ...images import SUFFIXES, to_tensor
from ...inference import Restorer
from ...utils.errors import CasdyfError
from ...utils.hashing import digest
from ..naming import BUILT_IN, archived, expand
from .hashes import network_hash
from .results import find_results
from .settings import Source


@dataclass(frozen=True)
class Method:
    source: str
    restore: Callable[[int, Tensor], Tensor]
    """From an image's index and its hazy version, 3×H×W, to the result."""
    hash: Callable[[int], str]
    """From an image's index to a digest of all that its result depends on, other than the hazy image."""
    computed: bool = False
    """Its results are made here, so it has a cost."""
    network: nn.Module | None = None
    section: Mapping[str, Any] | None = None
    files: Sequence[str] = ()
    """For a folder: the file with each image's result."""
    stored_in_8_bits: bool = False
    is_input: bool = False
    copies: int = 1
    """The size of its self-ensemble."""

    @property
    def subject(self) -> tuple[object, ...]:
        """What its kept work is filed under."""
        return Path(self.source).absolute(), self.section, self.copies


def open_seeds(
    name: str, source: Source, set_name: str, dataset: PairedHazeDataset, device: torch.device
) -> list[Method]:
    """Open one method for each of the paths that `name` stands for."""
    paths = [path for given in source.path for path in expand(given) or [given] if path not in archived(given)]
    if not paths:
        raise CasdyfError(f"{name}: {source.path[0]} matches only archived runs. To score one, give its whole path.")
    seeds = []
    for path in paths:
        if path in (*weights.BASELINES, *weights.NAMES) and Path(path).exists():
            raise CasdyfError(f"{path} is both built in and on the disk. Write {BUILT_IN}{path} or ./{path}.")
        stored = Path(path).expanduser()
        if "{}" in stored.name and not stored.exists():
            seeds.append(_results_in(path, stored.parent, stored.name, set_name, dataset))
        elif stored.is_dir():
            seeds.append(_results_in(path, stored, None, set_name, dataset))
        elif stored.suffix.lower() in SUFFIXES:
            raise CasdyfError(f"{name}: {path} is one image. Give its folder, or FOLDER/{{}}_dehazed.png.")
        else:
            seeds.append(computed_by(path, source.network_g, device, source.self_ensemble))
        if source.network_g is not None and seeds[-1].network is None:
            raise CasdyfError(f"{name}: --network and network_g are for a checkpoint, and {path} is none.")
        if seeds[-1].copies != source.self_ensemble:
            raise CasdyfError(
                f"{name} is a folder of results, so it has no self-ensemble. Write NAME=N for the others."
            )
        if (seeds[-1].computed, seeds[-1].section) != (seeds[0].computed, seeds[0].section):
            raise CasdyfError(f"{paths[0]} and {path} count as seeds of {name}, but don't hold the same network.")
    return seeds


def computed_by(source: str, section: Mapping[str, Any] | None, device: torch.device, copies: int = 1) -> Method:
    opened = None
    if baseline := weights.BASELINES.get(source.removeprefix(BUILT_IN)):
        restorer, identity = Restorer(baseline().eval(), copies=copies), baseline.__name__
    elif weights.is_onnx(source) and section is None:
        restorer, identity = Restorer(model := weights.OnnxNetwork(source), copies=copies), model.digest
    else:
        opened = weights.open_network(source.removeprefix(BUILT_IN), section)
        restorer = Restorer(opened.network.to(device).eval(), exact=True, copies=copies)
        identity = network_hash(opened.network, opened.section)
    method = Method(source, lambda _, hazy: restorer(hazy[None])[0], lambda _: identity, computed=True, copies=copies)
    return replace(method, network=restorer.network, section=opened.section) if opened else method


def _results_in(source: str, folder: Path, template: str | None, set_name: str, dataset: PairedHazeDataset) -> Method:
    """`casdyf test` saves each set's results in a sub-folder of the set's name."""
    results = open_source(folder / set_name if (folder / set_name).is_dir() else folder)
    names = find_results(results, dataset, template)
    # `casdyf dehaze` keeps the range of a 12-bit input, and other programs stretch it to 16 bits.
    if dataset.hazy.bit_depth < 16 and not SampledFiles.of([(results, names)]).use_all_16_bits:
        results.bit_depth = dataset.hazy.bit_depth

    def read(index: int, hazy: Tensor) -> Tensor:
        result = to_tensor(results.rgb(names[index]))
        if result.shape != hazy.shape:
            sizes = ["{2}×{1}".format(*image.shape) for image in (result, hazy)]
            raise CasdyfError(f"{results.path(names[index])} is {sizes[0]}, but its hazy image is {sizes[1]}.")
        return result

    def hash_of(index: int) -> str:
        return digest(results.content(names[index]), results.bit_depth)

    in_8_bits = any(results.rgb(name).dtype == np.uint8 for name in names)
    files = list(map(results.path, names))
    return Method(source, read, hash_of, files=files, stored_in_8_bits=in_8_bits)
