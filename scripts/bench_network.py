"""`casdyf bench` with the authors' arrangement as its baseline, and with other networks and runtimes beside ours.

python scripts/bench_network.py [the arguments of casdyf bench]
"""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn
from yardstick import Yardstick

from casdyf_basicsr import cli, names
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.tools.bench import cases
from casdyf_basicsr.tools.bench.cases import BASELINE, Call, Contender, Trial
from casdyf_basicsr.tools.costs import count_macs

_MATRIX_SIDE = 2048


def matrix_product(network: nn.Module, pixels: int) -> Call:
    """Do as many multiply-accumulates as the network needs for that many pixels, as square float32 products."""
    rows = round(count_macs(network).total() * pixels / 256**2 / _MATRIX_SIDE**2)
    left, right, out = torch.rand(3, _MATRIX_SIDE, _MATRIX_SIDE)
    heights = [min(rows - start, _MATRIX_SIDE) for start in range(0, rows, _MATRIX_SIDE)]
    return lambda: [torch.mm(left[:height], right, out=out[:height]) for height in heights]


def _matrix_product(trial: Trial) -> Call:
    return matrix_product(CasDyFNet(width=trial.width).eval(), trial.case.shape[2] * trial.case.shape[3])


def _yardstick(trial: Trial, autocast: bool = False) -> Call:
    return cases.ordinary(Yardstick(CasDyFNet(width=trial.width)), trial, autocast)


def _convir(trial: Trial) -> Call:
    return cases.restoring(names.networks()["ConvIR"](), trial)


def _onnxruntime(trial: Trial) -> Call:
    import onnxruntime

    from casdyf_basicsr.weights.to_onnx import write_onnx

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with TemporaryDirectory() as folder:
        path = Path(folder, "network.onnx")
        write_onnx(CasDyFNet(width=trial.width).eval(), path)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    hazy = trial.images()[0].numpy()
    return lambda: session.run(None, {"hazy": hazy})


CONTENDERS = {
    BASELINE: Contender(_yardstick),
    "baseline + autocast": Contender(partial(_yardstick, autocast=True), devices=("cuda",)),
    **{"ours, not accelerated" if name == BASELINE else name: each for name, each in cases.CONTENDERS.items()},
    "onnxruntime": Contender(_onnxruntime, devices=("cpu",) if find_spec("onnxscript") else (), trains=False),
    "ConvIR-B": Contender(_convir, trains=False),
    "matrix product": Contender(_matrix_product, devices=("cpu",), trains=False),
}

if __name__ == "__main__":
    cases.CONTENDERS.clear()
    cases.CONTENDERS.update(CONTENDERS)
    sys.argv.insert(1, "bench")
    cli.main()
