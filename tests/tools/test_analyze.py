from pathlib import Path

import numpy as np
import pytest
import torch
from support import casdyf, save, scene, tiny_checkpoint, tiny_network
from torch import nn

from casdyf_basicsr import Contract
from casdyf_basicsr.archs import CasDyFNet, adapt
from casdyf_basicsr.images import read_photo, to_tensor
from casdyf_basicsr.tools.analyze import parts, pictures, run
from casdyf_basicsr.tools.costs import count_macs


class TwoBranches(nn.Module):
    contract = Contract(
        parts={"opening": "first"},
        filters=lambda network: [network.first],
        branchings=lambda network: [(network.first, 2)],
    )

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 400, 3, padding=2, dilation=2, bias=False), nn.Conv2d(400, 3, 1)

    def forward(self, x):
        return self.last(self.first(x))


def texts(figure):
    return {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}


@pytest.mark.slow
def test_analyze_draws_three_figures_and_explains_the_papers_count(monkeypatch):
    monkeypatch.setattr(pictures, "FIELD_SIDE", 32)
    image = save("a.png", scene(0, 40, 48))
    output = casdyf("analyze", f"_a$^$={tiny_checkpoint()}", "--image", image, "-o", "out").stdout
    assert output.startswith("_a$^$\n")
    assert "40.55" in output
    for name in ("receptive_field", "frequency_response", "branches"):
        assert read_photo(Path(f"out/{name}.png")).colour.std() > 10
        pdf = Path(f"out/{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf


def test_networks_are_called_by_their_runs_not_their_paths():
    paths = [*(f"experiments/mine/models/net_g_{step}.pth" for step in ("latest", "best")), "some/where.pth"]
    for path in paths:
        tiny_checkpoint(path, num_rmb=0, branching="split")
    assert list(run.open_networks(paths, [])) == ["mine", "mine best", "where"]


def test_any_network_is_analysed_by_its_contract():
    network = adapt(TwoBranches().eval())
    assert parts.table(network) == [
        ["opening", "10,800", f"{10_800 * 256**2 / 1e9:.2f}"],
        ["the rest", "1,203", f"{1_200 * 256**2 / 1e9:.2f}"],
        ["total", "12,003", f"{12_000 * 256**2 / 1e9:.2f}"],
    ]
    assert {"mine", "dilation 2"} < texts(pictures.draw_frequency_responses("mine", network))
    branches = texts(pictures.draw_branches(network, to_tensor(scene(0))))
    assert {text for text in branches if "branch" in text} == {"full size, branch 1", "full size, branch 2"}


@pytest.mark.slow
def test_macs_are_the_known_count_and_the_parts_add_up():
    network = CasDyFNet().eval()
    *rows, total = parts.table(network)
    assert total[:2] == ["total", "6,228,179"]
    side_outputs = 3 * 9 * (128 * 64**2 + 64 * 128**2) / 1e9  # which only training computes
    assert float(total[2]) == pytest.approx(37.10 - side_outputs, abs=0.01)
    assert all(float(row[2]) > 1 for row in rows)
    assert sum(int(row[1].replace(",", "")) for row in rows) == 6_228_179


def test_attention_is_counted_however_pytorch_computes_it():
    class Attends(nn.Module):
        contract = Contract()

        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x)

    assert count_macs(Attends().eval()).total() == 2 * 3 * 256**3


def test_receptive_field_of_a_dilated_convolution_is_its_nine_taps(monkeypatch):
    monkeypatch.setattr(pictures, "FIELD_SIDE", 64)
    field = pictures.receptive_field(nn.Conv2d(3, 3, 3, padding=5, dilation=5), [torch.rand(3, 50, 50)])
    assert (np.argwhere(field) - 32).tolist() == [[row, column] for row in (-5, 0, 5) for column in (-5, 0, 5)]
    assert pictures.receptive_field(tiny_network(), [torch.rand(3, 50, 50)]).min() > 0  # it pools over everything


def test_dilation_repeats_the_frequency_response():
    response = pictures.frequency_response(np.full((3, 3), 1 / 9), 3)
    assert response[48, 48] == pytest.approx(1)
    np.testing.assert_allclose(response, np.roll(response, 32, 0), atol=1e-12)
