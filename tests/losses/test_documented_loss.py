"""The loss of your own in docs/losses.md, saved and named as the page says."""

import re
from pathlib import Path

from support import train, write_its
from walkthrough import DOCS


def test_it_becomes_a_term_beside_the_papers_loss(log, monkeypatch):
    from basicsr.utils.registry import LOSS_REGISTRY

    others = {name: loss for name, loss in LOSS_REGISTRY if name != "ThickHazeLoss"}  # new-idea.md has that name too
    monkeypatch.setattr(LOSS_REGISTRY, "_obj_map", others)
    section = (DOCS / "losses.md").read_text(encoding="utf-8").partition("### A loss of your own")[2]
    code, options = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    Path("my_losses.py").write_text(code, encoding="utf-8")
    Path("mine.yml").write_text(f"_base_: casdyf::train_casdyf_its.yml\n{options}", encoding="utf-8")
    write_its()

    train("train:total_iter=1", "val=~", opt="mine.yml")

    assert re.search(r"l_pix: \S+ l_thick: \S+", log.text)
