"""docs/new-idea.md, run as it is written, on tiny data."""

import re
import shlex
from pathlib import Path

import pytest
from support import TINY_RUN, casdyf, hazed, read_csv, save, scene, shell, write_its

PAGE = (Path(__file__).parents[2] / "docs/new-idea.md").read_text(encoding="utf-8")
SMALLER = {
    "my_idea.yml": ["network_g:width=8", "network_g:num_rmb=1", "network_g:branching=split"],
    "train_griddehazenet_its.yml": ["train:perceptual_opt=~"],  # it would download VGG-16
    "train_ffanet_its.yml": ["network_g:blocks=1"],
}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_the_page_leads_from_an_own_block_to_a_table_and_a_figure(log):
    write_its()
    for number in ("0001", "0002"):
        save(f"datasets/SOTS/outdoor/gt/{number}.png", scene(int(number)))
        save(f"datasets/SOTS/outdoor/hazy/{number}_0.8_0.2.jpg", hazed(scene(int(number))))
    casdyf("options", "options")
    for text in blocks("python") + blocks("yaml"):
        Path(text.split()[1]).write_text(text, encoding="utf-8")

    # Bash expands the loops and quotes; the commands then run in this process, which saves starting PyTorch 8 times.
    commands = shell("bash", "-c", 'casdyf() { echo "${@@Q}"; }\n' + "".join(blocks("bash")))
    for arguments in map(shlex.split, commands.splitlines()):
        if arguments[0] == "train":
            arguments += ["--force_yml"] * ("--force_yml" not in arguments)
            arguments += [*TINY_RUN, "train:total_iter=2", *SMALLER.get(Path(arguments[2]).name, [])]
        assert casdyf(*arguments).exit_code == 0

    assert re.search(r"l_pix: \S+ l_thick: \S+", log.text)
    rows = {(row["set"], row["name"]): row for row in read_csv("results/paper/summary.csv")}
    names = ("input", "Ours", "GridDehazeNet", "FFA-Net", "DCP")
    assert set(rows) == {(test_set, name) for test_set in ("Indoor", "Outdoor") for name in names}
    assert rows["Outdoor", "Ours"]["seeds"] == "3"
    assert float(rows["Outdoor", "Ours"]["ciede2000_std"]) > 0
    assert r"\pm" in Path("results/paper/table.tex").read_text(encoding="utf-8")
    for name in ("paper/figure.pdf", "analysis/receptive_field.pdf"):
        assert Path("results", name).read_bytes().startswith(b"%PDF")
    assert Path("idea.safetensors").is_file()
