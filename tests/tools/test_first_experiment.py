"""docs/first-experiment.md, run as it is written, with fewer steps."""

from pathlib import Path

import pytest
from support import read_csv
from walkthrough import DOCS, assert_shows, follow

PAGE = "first-experiment.md"


def with_two_steps(arguments):
    if arguments[0] == "demo":
        return [*arguments, "--steps", "2"]
    if arguments[0] == "train":
        return [*arguments, "--force_yml", "train:total_iter=2", "val:val_freq=2", "num_gpu=0"]
    return arguments


@pytest.mark.slow
def test_the_page_leads_from_the_demo_to_a_table(log):
    assert follow(PAGE, log, with_two_steps) == 3

    assert [row["name"] for row in read_csv("results/first/summary.csv")] == ["input", "CasDyF-Net", "gUNet", "dcp"]
    page = (DOCS / PAGE).read_text(encoding="utf-8")
    for name in ("table.md", "table.tex", "figure.png", "report.html", "per_image.csv"):
        assert f"`{name}`" in page
        assert Path("results/first", name).is_file()


def test_a_page_may_differ_from_the_output_in_its_numbers_alone():
    assert_shows("psnr: 19.5\n...\nDone.", "psnr: 7.25\nSaving.\nDone.")
    for printed in ("ssim: 19.5\nDone.", "Done.\npsnr: 19.5", "psnr: nan\nDone."):
        with pytest.raises(AssertionError, match="The page shows"):
            assert_shows("psnr: 19.5\n...\nDone.", printed)
