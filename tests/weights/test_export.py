"""Exports, checked by running them. Tracing takes long, so the networks are the smallest that show each thing."""

import logging
import re
import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import skimage.data
import torch
from basicsr.archs.edsr_arch import EDSR
from support import assert_identical, casdyf, hazed, tiny_network
from torch import nn
from torch.nn import functional as F

import casdyf_basicsr
from casdyf_basicsr import Contract, dehaze, load_network
from casdyf_basicsr.archs import adapt
from casdyf_basicsr.archs.casdyf.cascade import DFSUnit
from casdyf_basicsr.archs.rivals.dehamer import AdaptivePool
from casdyf_basicsr.images import to_tensor
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights.to_onnx import write_onnx


class AdaptivePoolAndBack(AdaptivePool):
    def __init__(self):
        super().__init__(3)

    def forward(self, x):
        return F.interpolate(super().forward(x), x.shape[2:], mode="bilinear")


@pytest.fixture(autouse=True)
def _untraced(monkeypatch):
    """pytest listens to every logger, and this one then formats each traced tensor."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])


@pytest.fixture
def runtimes(monkeypatch):
    """From a path, a function of the inputs for each runtime. OpenCV 4, with its older importer, is left out."""
    monkeypatch.setitem(sys.modules, "openvino.tools.ovc", None)  # importing its converter reports to Intel
    import openvino

    def opened(path):
        session = onnxruntime.InferenceSession(path)
        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        found = [lambda inputs: session.run(None, inputs)[0], lambda inputs: compiled(inputs)["dehazed"]]
        return found if cv2.__version__.startswith("4.") else [*found, partial(in_opencv, cv2.dnn.readNet(path))]

    return opened


def in_opencv(net, inputs):
    for name, values in inputs.items():
        net.setInput(values, name)
    return net.forward()


@pytest.fixture
def assert_runs(runtimes):
    """Each runtime must give the network's result."""

    def check(path, network, shapes):
        for run in runtimes(path):
            for hazy in map(hazy_photos, shapes):
                with torch.no_grad():
                    np.testing.assert_allclose(run({"hazy": hazy.numpy()}), network(hazy), atol=1e-4, rtol=0)

    return check


def hazy_photos(shape):
    """The second of a batch has a letterbox."""
    photo = cv2.resize(skimage.data.coffee(), shape[:1:-1], interpolation=cv2.INTER_AREA)
    batch = torch.stack([to_tensor(hazed(photo, 0.5 - index / 10)) for index in range(shape[0])])
    batch[1:2, :, :6] = batch[1:2, :, -6:] = 0
    return batch


def shapes_in(values):
    return [[axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values]


def padded_network():
    network = nn.Sequential(nn.PixelUnshuffle(4), nn.Conv2d(48, 48, 3, padding=1), nn.PixelShuffle(4)).eval()
    network.contract = Contract(multiple=4, input_range=(-1, 1))
    return network


@pytest.mark.slow
def test_the_shipped_weights_export_for_any_batch_and_size(assert_runs):
    said = casdyf("export", "photo", "photo.onnx").stdout
    assert float(re.search(r"changes by (\S+) ", said)[1]) > 0.02  # or its own check would show nothing
    assert_runs("photo.onnx", load_network("photo"), [(1, 3, 1, 3), (4, 3, 45, 131)])
    model = onnx.load("photo.onnx")
    assert shapes_in([*model.graph.input, *model.graph.output]) == [["batch", 3, "height", "width"]] * 2
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            weight.ClearField("raw_data")  # megabytes of floats spell ".py" by chance
    for private in (Path(casdyf_basicsr.__file__).parent, Path(torch.__file__).parent, Path.cwd(), ".py"):
        assert str(private).encode() not in model.SerializeToString()


@pytest.mark.slow
def test_a_half_size_model_takes_the_strength(runtimes):
    casdyf("export", "photo", "photo.onnx", "--strength-input", "--float16")
    network, hazy = load_network("photo"), hazy_photos((2, 3, 90, 120))
    assert Path("photo.onnx").stat().st_size < 0.55 * sum(x.nbytes for x in network.parameters())
    for run in runtimes("photo.onnx"):
        for strength in (0, 0.5, 1, 2):
            result = run({"hazy": hazy.numpy(), "strength": np.float32([strength])})
            assert cv2.PSNR(result, dehaze(network, hazy, strength).numpy(), 1) > 50


@pytest.mark.slow
def test_any_network_takes_the_strength_as_dehaze_applies_it():
    write_onnx(network := padded_network(), Path("a.onnx"), (8, 8), strength=True)
    hazy = torch.rand(1, 3, 8, 8)
    torch.testing.assert_close(dehaze(load_network("a.onnx"), hazy, 1.5), dehaze(network, hazy, 1.5))


@pytest.mark.slow
def test_casdyf_nets_filter_exports_for_any_batch_and_size(assert_runs):
    network = nn.Sequential(split := DFSUnit(3, 1)).eval()
    network.forward = lambda hazy: torch.cat(split(hazy), 1)
    write_onnx(network, Path("a.onnx"))
    assert_runs("a.onnx", adapt(network), [(1, 3, 5, 3), (2, 3, 45, 131)])
    # onnxruntime holds on to the buffers of shapes that it can match, and computes nodes in the order that it saves.
    shapes = shapes_in(onnx.load("a.onnx").graph.value_info)
    assert not any(isinstance(length, str) for shape in shapes for length in shape)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "as_run.onnx"
    onnxruntime.InferenceSession("a.onnx", options)
    order = "".join(node.op_type for node in onnx.load("as_run.onnx").graph.node if node.op_type in ("Mul", "Add"))
    assert order.count("Mul") >= 9 and "MulMulMul" not in order  # each term is added at once


@pytest.mark.slow
def test_dehamers_pooling_exports_for_any_size():
    write_onnx(AdaptivePoolAndBack(), Path("a.onnx"))
    hazy = torch.rand(2, 3, 2, 131, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(F.adaptive_avg_pool2d(hazy, 3), (2, 131), mode="bilinear")
    torch.testing.assert_close(dehaze(load_network("a.onnx"), hazy), expected)


@pytest.mark.slow
def test_the_model_pads_and_converts_ranges_itself(assert_runs):
    write_onnx(network := padded_network(), Path("free.onnx"))
    assert_runs("free.onnx", adapt(network), [(1, 3, 1, 3), (2, 3, 16, 8), (1, 3, 45, 131)])


@pytest.mark.slow
def test_a_fixed_size_leaves_no_symbolic_shape(assert_runs):
    section = "{type: EDSR, num_in_ch: 3, num_out_ch: 3, num_feat: 4, num_block: 1, upscale: 1}"
    torch.save(EDSR(3, 3, 4, 1, 1).state_dict(), "bare.pth")
    casdyf("export", "bare.pth", "edsr.onnx", "--network", section, "--height", 5, "--width", 7, "--batch", 2)
    assert shapes_in(onnx.load("edsr.onnx").graph.input) == [[2, 3, 5, 7]]

    write_onnx(network := padded_network(), Path("fixed.onnx"), (45, 61))
    assert_runs("fixed.onnx", adapt(network), [(1, 3, 45, 61)])
    graph = onnx.load("fixed.onnx").graph
    assert shapes_in([*graph.input, *graph.output]) == [[1, 3, 45, 61]] * 2
    assert all(isinstance(length, int) and length for shape in shapes_in(graph.value_info) for length in shape)
    assert "Shape" not in {node.op_type for node in graph.node}


@pytest.mark.slow
def test_an_onnx_export_that_disagrees_is_not_kept(monkeypatch):
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda _, names, feed: [feed["hazy"]])
    with pytest.raises(CasdyfError, match="was not kept"):
        write_onnx(nn.Conv2d(3, 3, 1), Path("wrong.onnx"), (4, 4))
    assert list(Path().iterdir()) == []


def test_a_bare_file_becomes_one_that_says_what_it_holds():
    network = tiny_network(num_rmb=0, branching="split")
    torch.save(network.state_dict(), "bare.pth")
    casdyf("export", "bare.pth", "named.SafeTensors", "--network", "CasDyFNet")
    assert_identical(load_network("named.SafeTensors").state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.onnx", "--height", 8], "go together"),
        (["a.safetensors", "--batch", 2], "are for ONNX"),
        (["a.pkl", "--float16"], "is for ONNX and safetensors"),
        (["a.txt"], "must end in"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(CasdyfError, match=message):
        casdyf("export", "photo", *arguments)
