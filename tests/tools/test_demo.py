"""`casdyf demo`, made smaller by editing its option file, as a user would."""

import re
from pathlib import Path

import pytest
import yaml
from support import casdyf, load

from casdyf_basicsr.images import read_photo
from casdyf_basicsr.tools import demo


@pytest.mark.slow
def test_the_demo_learns_and_keeps_edits_to_its_option_file(monkeypatch):
    options = yaml.safe_load((demo.SHIPPED / "train_casdyf_demo.yml").read_text())
    options["network_g"] |= {"width": 8, "num_rmb": 0, "branching": "split"}
    options["logger"]["use_tb_logger"] = False
    Path("train_casdyf_demo.yml").write_text(yaml.safe_dump(options))
    monkeypatch.setattr(demo, "SHIPPED", Path())
    casdyf("demo", "--steps", 1)
    assert load("experiments/casdyf_demo/models/net_g_latest.pth")["iter"] == 1

    options = yaml.safe_load(demo.OPTIONS.read_text()) | {"name": "mine"}
    options["train"] |= {"total_iter": 30, "optim_g": {"lr": 3e-3}}
    demo.OPTIONS.write_text(edited := "# my notes\n" + yaml.safe_dump(options))
    output = casdyf("demo").stdout
    assert demo.OPTIONS.read_text() == edited
    assert load("experiments/mine/models/net_g_latest.pth")["iter"] == 30
    before, after = map(float, re.search(r"([\d.]+) dB hazy, ([\d.]+) dB dehazed", output).groups())
    assert after > before + 3
    assert read_photo(Path("experiments/mine/hazy_dehazed_clear.png")).colour.shape[1] > 1200
