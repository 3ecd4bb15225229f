"""docs/fine-tuning.md, run as it is written, with fewer steps."""

import pytest
from support import load, read_csv
from walkthrough import follow


def with_four_steps(arguments):
    if arguments[0] != "train":
        return arguments
    if "name=too_fast" in arguments:  # it is short already, and the page says how it ends
        return [*arguments, "num_gpu=0"]
    return [*arguments, "--force_yml", "train:total_iter=4", "val:val_freq=1", "num_gpu=0"]


@pytest.mark.slow
def test_the_page_leads_from_pairs_to_a_fine_tuned_network_with_a_changed_block(log):
    assert follow("fine-tuning.md", log, with_four_steps) == 5

    assert load("experiments/too_fast/models/net_g_best.pth")["iter"] == 0
    changed = load("experiments/new_block/models/net_g_best.pth")["network"]
    assert (changed["width"], changed["refiner"]) == (16, "PlainBlock")
    psnr = {row["name"]: float(row["psnr"]) for row in read_csv("results/fine_tuning/summary.csv")}
    assert list(psnr) == ["input", "Fine-tuned", "New-block", "indoor"]
    assert psnr["Fine-tuned"] > psnr["indoor"] > psnr["input"]
