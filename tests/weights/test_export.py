"""Exports, checked by running them."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import casdyf, tiny_checkpoint

from casdyf_basicsr import load_network
from casdyf_basicsr.utils.errors import CasdyfError
from casdyf_basicsr.weights import export


def test_onnx_agrees_at_other_sizes_than_it_was_checked_at():
    casdyf("export", tiny_checkpoint(), "tiny.onnx")
    session, network = onnxruntime.InferenceSession("tiny.onnx"), load_network("tiny.pth")
    for size in [(1, 3), (16, 8), (45, 131)]:
        hazy = torch.rand(1, 3, *size)
        with torch.no_grad():
            np.testing.assert_allclose(session.run(None, {"hazy": hazy.numpy()})[0], network(hazy), atol=1e-4)


def test_an_onnx_export_that_disagrees_is_not_kept(monkeypatch):
    monkeypatch.setattr(export, "load_network", lambda _: torch.nn.Conv2d(3, 3, 1).eval())
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda _, names, feed: [feed["hazy"]])
    with pytest.raises(CasdyfError, match="was not kept"):
        casdyf("export", "any.pth", "wrong.onnx")
    assert list(Path().iterdir()) == []
