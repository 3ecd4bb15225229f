"""scripts/record_reference.py, on classes that stand in for a network's authors' code."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from parity.reference import read_reference
from parity.seeded import seeded_image, seeded_weights
from torch.nn import functional as F

SCRIPT = Path(__file__).parents[2] / "scripts/record_reference.py"
THEIR_NETWORK = """
import torch
from torch import nn

from .constants import OFFSET


class Net(nn.Module):
    def __init__(self, side):
        super().__init__()
        self.first = self.again = nn.Conv2d(3, 3, side, padding=side // 2)
        self.never_run = nn.Linear(9, 9)
        self.register_buffer("offset", torch.tensor(OFFSET))

    def forward(self, x):
        assert x.shape[2] % 8 == x.shape[3] % 8 == 0
        return [self.again(self.first(x)) + self.offset, x.mean()]
"""


@pytest.fixture
def record(monkeypatch):
    Path("their_models").mkdir()
    for name, text in {"__init__": "", "constants": "OFFSET = 0.25", "net": THEIR_NETWORK}.items():
        Path(f"their_models/{name}.py").write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("parity.reference.FOLDER", Path("references"))
    main = runpy.run_path(str(SCRIPT))["main"]
    flags = ["--arguments", "{side: 3}", "--input-range", "-1", "1", "--output-range", "-1", "1", "--multiple", "8"]
    yield lambda source, *more: main(["Net", source, *flags, "--unused", "never_run|offset", *more])
    for name in ("their_models", "their_models.constants", "their_models.net"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("source", ["their_models/net.py:Net", "their_models.net:Net"])
def test_the_reference_holds_what_another_implementation_needs_to_repeat_it(record, source, capsys):
    record(source, "--result", "0", "--gain", "1.5")
    assert "84 parameters" in capsys.readouterr().out
    reference = read_reference("Net")
    weights = seeded_weights(reference.inputs)
    assert torch.equal(weights["again.weight"], weights["first.weight"])
    assert weights["never_run.weight"].shape == (1,)

    x = F.pad(2 * seeded_image(43, 53) - 1, (0, 3, 0, 5), mode="reflect")
    for _ in range(2):
        x = F.conv2d(x, weights["first.weight"], weights["first.bias"], padding=1)
    np.testing.assert_allclose(reference.result, (x[0, :, :43:3, :53:3] + 0.25 + 1) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [("their_models/net.py:Net", "pass --result"), ("their_models/net.py", "must be"), ("no.py:Net", "not a file")],
)
def test_a_mistake_is_named_and_nothing_is_written(record, source, message):
    with pytest.raises(SystemExit, match=message):
        record(source)
    assert not Path("references").exists()
