"""Record what a network computes on seeded weights, as a reference for tests/archs/test_rivals.py.

Give it the authors' own class, with the ranges and the padding of their test script. It imports and runs their code.

python scripts/record_reference.py MyNet-S their/models/net.py:MyNet --arguments '{width: 32}' --multiple 8
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional as F

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from parity.reference import FOLDER, Inputs, Reference
from parity.seeded import seeded_image, seeded_weights


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("case", help="the reference's name, such as MyNet or MyNet-S")
    add("network", help="path/to/file.py:NAME or package.module:NAME. NAME is a class, or a function that builds one.")
    add("--arguments", type=yaml.safe_load, default={}, help="its keyword arguments, as a YAML mapping")
    add("--input-range", type=float, nargs=2, default=(0, 1), metavar=("BLACK", "WHITE"), help="default: 0 1")
    add("--output-range", type=float, nargs=2, default=(0, 1), metavar=("BLACK", "WHITE"), help="default: 0 1")
    add("--input-mean", type=float, nargs=3, default=(0, 0, 0), help="subtracted from the input's R, G and B")
    add("--input-std", type=float, nargs=3, default=(1, 1, 1), help="the input's R, G and B are then divided by it")
    add("--multiple", type=int, default=1, help="pad the bottom and right of the image to a multiple of this")
    add("--padding", choices=["reflect", "replicate", "constant"], default="reflect", help="default: reflect")
    add("--result", type=int, default=-1, help="the index of the result among several outputs (default: the last)")
    add("--unused", metavar="PATTERN", help="a regular expression for constants, and for tensors that it never reads")
    add("--gain", type=float, default=1, help="scales the seeded weights (default: 1)")
    add("--size", type=int, nargs=2, default=(43, 53), metavar=("HEIGHT", "WIDTH"), help="default: 43 53")
    add("--step", type=int, default=3, help="keep every STEP-th row and column of the result (default: 3)")
    add("--folder", type=Path, default=FOLDER, help="where to write CASE.npz (default: tests/parity/references)")
    return parser.parse_args(words)


def import_builder(source: str) -> Callable[..., nn.Module]:
    """Import NAME from `path/to/file.py:NAME` or `package.module:NAME`. The current folder is searched too."""
    module, _, name = source.rpartition(":")
    if not module:
        sys.exit(f"{source} must be path/to/file.py:NAME or package.module:NAME.")
    sys.path.insert(0, str(Path.cwd()))
    if module.endswith(".py"):
        file = Path(module).resolve()
        if not file.is_file():
            sys.exit(f"{module} is not a file.")
        root = file.parent
        while (root / "__init__.py").exists():  # a file in a package may import its neighbours
            root = root.parent
        sys.path.insert(0, str(root))
        module = ".".join(file.relative_to(root).with_suffix("").parts)
    return getattr(import_module(module), name)


def shared_tensors(network: nn.Module) -> dict[str, str]:
    """Map each further name of a tensor that several layers share to its first name."""
    first_names: dict[int, str] = {}
    shared = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        first_name = first_names.setdefault(id(tensor), name)
        if first_name != name:
            shared[name] = first_name
    return shared


@torch.no_grad()
def dehaze(network: nn.Module, hazy: Tensor, options: argparse.Namespace) -> Tensor:
    """Run `network` as its authors' test script does. The package's own padding and ranges are what will be tested."""
    height, width = hazy.shape[2:]
    black, white = options.input_range
    mean = torch.tensor(options.input_mean)[:, None, None]
    deviation = torch.tensor(options.input_std)[:, None, None]
    image = (hazy * (white - black) + black - mean) / deviation
    image = F.pad(image, (0, -width % options.multiple, 0, -height % options.multiple), mode=options.padding)

    output: Any = network.eval()(image)
    if isinstance(output, list | tuple):
        output = output[options.result]
    if not isinstance(output, Tensor) or output.shape != image.shape:
        sys.exit("The result must be an image of the input's size. To choose among several outputs, pass --result.")
    black, white = options.output_range
    return (output[:, :, :height, :width] - black) / (white - black)


def main(words: Sequence[str] | None = None) -> None:
    options = parse_arguments(words)
    network = import_builder(options.network)(**options.arguments)
    state = network.state_dict()
    unused = {name for name in state if options.unused and re.search(options.unused, name)}
    layout = {name: [1] if name in unused else list(tensor.shape) for name, tensor in state.items()}
    inputs = Inputs(layout, shared_tensors(network), options.gain, *options.size)

    # The unused tensors keep the values that the constructor gave them.
    network.load_state_dict(seeded_weights(inputs) | {name: state[name] for name in unused})
    result = dehaze(network, seeded_image(*options.size), options)
    if not result.isfinite().all():
        sys.exit("The result holds NaN or infinite values. Try a lower --gain, or name its constants with --unused.")

    path = options.folder / f"{options.case}.npz"
    options.folder.mkdir(parents=True, exist_ok=True)
    Reference(inputs, options.step, result[0, :, :: options.step, :: options.step].numpy()).write(path)
    parameters = sum(tensor.numel() for name, tensor in network.named_parameters() if name not in unused)
    print(f"Wrote {path}: {parameters:_} parameters, and a result from {result.min():.2f} to {result.max():.2f}.")


if __name__ == "__main__":
    main()
