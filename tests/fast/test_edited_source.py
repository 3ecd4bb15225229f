"""An edit of the network's source is what runs. Each test edits a copy of `archs/casdyf/`, and imports that."""

import ast
import importlib.util
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn
from twins import as_if_large, assert_infers_alike, assert_trains_alike, images, training_pass

from casdyf_basicsr import accelerate, dehaze, fast
from casdyf_basicsr.archs import CasDyFNet, casdyf
from casdyf_basicsr.fast import ops
from casdyf_basicsr.fast.casdyf import CLASS_HASHES
from casdyf_basicsr.fast.twin_hashes import class_hash

SOURCE, COPY = Path(casdyf.__file__).parent, "casdyf_basicsr.archs.casdyf_copy"
CLASSES = {
    kind.__name__: kind
    for file in sorted(SOURCE.glob("[!_]*.py"))
    for kind in vars(importlib.import_module(f"{casdyf.__name__}.{file.stem}")).values()
    if isinstance(kind, type) and issubclass(kind, nn.Module) and kind.__module__.endswith(f"casdyf.{file.stem}")
}
SETTINGS = {
    "ResidualBlock": {"refiner": "rb"},
    "ResidualDenseBlock": {"refiner": "rdb"},
    "DecomposedLargeKernel": {"refiner": "dlk"},
    "FixedFilterUnit": {"branching": "conv"},
    "ChannelSplit": {"branching": "split"},
    "ResolutionBranches": {"branching": "resolution"},
    "OwnPart": {"global_fusion": "Softly"},
}
# It sees further than any strip's overlap, averages the whole image, and needs a contiguous tensor.
EDIT = """
def edited(y):
    if isinstance(y, list | tuple):
        return type(y)(map(edited, y))
    gate = y.view(len(y), -1).mean(1).sigmoid().view(-1, *[1] * (y.ndim - 1))
    return y + 0.2 * gate * y.roll(25, 2)
"""


@ARCH_REGISTRY.register()
class Softly(nn.Softplus):
    pass


@pytest.fixture
def source(tmp_path):
    yield Path(shutil.copytree(SOURCE, tmp_path / "copied", ignore=shutil.ignore_patterns("__pycache__")))
    for name in [name for name in sys.modules if name.startswith(COPY)]:
        del sys.modules[name]


def build(source=None, **settings):
    kind = CasDyFNet
    if source is not None:
        spec = importlib.util.spec_from_file_location(COPY, source / "__init__.py")
        spec.loader.exec_module(sys.modules.setdefault(COPY, importlib.util.module_from_spec(spec)))
        kind = sys.modules[COPY].CasDyFNet
    torch.manual_seed(0)
    return kind(**{"width": 8, "num_rmb": 1, **settings}).double()


def replace(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def edit_forward(source, name):
    file = source / f"{CLASSES[name].__module__.rpartition('.')[2]}.py"
    tree = ast.parse(file.read_text(encoding="utf-8"))
    (kind,) = (node for node in tree.body if getattr(node, "name", "") == name)
    methods = [node for node in kind.body if getattr(node, "name", "") in ("forward", "compute", "low_pass")]
    for node in ast.walk(methods[-1]):
        if isinstance(node, ast.Return):
            node.value = ast.Call(ast.Name("edited"), [node.value], [])
    file.write_text(ast.unparse(tree) + EDIT, encoding="utf-8")


def test_the_code_hashes_are_those_of_the_source():
    """If this fails, bring the twins in fast/casdyf/ up to date with the edit, and only then renew the table."""
    twinless = ("SegmentationUnit", *SETTINGS)  # a base class, the ablations, and the holder of users' modules
    assert {name: class_hash(kind) for name, kind in CLASSES.items() if name not in twinless} == CLASS_HASHES


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
def test_an_edited_forward_is_what_runs(name, source, log):
    edit_forward(source, name)
    network, small, tall = build(source, **SETTINGS.get(name, {})), images(3, 8, 12), images(1, 296, 8)
    with torch.no_grad():
        unedited = build(**SETTINGS.get(name, {})).eval()(tall)
    assert_trains_alike(network, small)
    assert_infers_alike(network, small)
    with as_if_large():
        assert_trains_alike(network, small)
        assert (assert_infers_alike(network, tall) - unedited).abs().max() > 1e-6
    others = {"SegmentationUnit": ["DFSUnit (edited)"], "OwnPart": ["Softly (no faster version)"]}
    named = others.get(name, [] if name in SETTINGS else [f"{name} (edited)"])  # an ablation always runs as written
    assert fast.find_changes(network).changes == named
    assert all(change in log.text for change in named)


@pytest.mark.slow
def test_a_gate_in_the_rmb_learns_on_real_crops_while_the_other_parts_stay_fast(source):
    replace(
        source / "rmb.py", "        self.merge =", "        self.gate = conv2d(channels, 1, 1)\n        self.merge ="
    )
    replace(source / "rmb.py", "return x + self.merge", "return x + self.gate(x).sigmoid() * self.merge")
    # Float64 would take minutes here. In float32 the crops need colours of their own, or BatchNorm magnifies rounding.
    network, crops = build(source).float(), images(4, 160, 160).float() * torch.rand(4, 3, 1, 1)
    actual, wanted = (training_pass(own, crops) for own in (accelerate(network), network))
    gates = [name for name, _ in network.named_parameters() if name.endswith(".0.gate.weight")]
    assert len(gates) == 6
    assert all((actual[name] - wanted[name]).norm() < 0.01 * wanted[name].norm() for name in gates)

    hazy = images(1, 400, 1040).float()
    with torch.no_grad(), patch.object(ops, "split_bands", wraps=ops.split_bands) as split_bands:
        wanted = network.eval()(hazy).clamp(0, 1)
        torch.testing.assert_close(dehaze(network, hazy), wanted, atol=1e-5, rtol=0)
    assert max(call.args[0].shape[2] for call in split_bands.call_args_list if call.args[0].shape[3] == 1040) < 200


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("rmb.py", "(5, 1, 3)", "(9, 1, 3)", ["ResidualMultiscaleBlock"]),
        ("layers.py", "], 2).flatten", "], 2).flip(2).flatten", ["ResidualMultiscaleBlock"]),
        ("layers.py", "= nn.GELU,", "= nn.SiLU,", ["Mlp"]),
        ("cascade.py", '"reflect"', '"circular"', ["DFSUnit"]),
        ("fusion.py", "(i, i - 1, i + 1)", "(i, i, i + 1)", ["LocalFusion"]),
        ("block.py", "dilation=4", "dilation=6", ["OpeningMix"]),
        ("network.py", "affine=True", "affine=False", ["SideInput"]),
    ],
)
def test_constants_helpers_and_constructors_count_as_the_source(source, file, old, new, named):
    replace(source / file, old, new)
    network = build(source)
    assert fast.find_changes(network).changes == [f"{name} (edited)" for name in named]
    with as_if_large():
        assert_infers_alike(network, images(1, 48, 8))


def test_comments_docstrings_and_formatting_do_not(source):
    replace(source / "rmb.py", "        scales = [x]\n", '        """Mine."""\n\n        scales = [ x, ]  # hmm\n')
    network = build(source)
    assert fast.find_changes(network).unchanged == {network}


def test_an_edit_that_was_imported_and_then_undone_in_the_file_still_runs(source):
    replace(source / "rmb.py", "return x + self", "return x - self")
    network = build(source)
    replace(source / "rmb.py", "return x - self", "return x + self")
    assert fast.find_changes(network).changes == ["ResidualMultiscaleBlock (edited)"]


def test_a_part_that_runs_as_written_keeps_its_notes_and_may_slice_and_work_in_place(source):
    notes = "x = self.mix(x).mul_(2).view(x.shape); self.last = x; x = x + self.branching.splits[:1][0](x)[0].mean()"
    replace(source / "block.py", "x = self.mix(x)", notes)
    network, hazy = build(source), images(2, 8, 8)
    assert_trains_alike(network, hazy)
    accelerate(network)(hazy)
    assert network.encoders[0].last.shape == (2, 8, 8, 8)
