"""The benchmarks' layouts as people download them, from folders and from LMDB."""

import json
import mmap
import os
import pickle
import re
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch
from basicsr.data.paired_image_dataset import PairedImageDataset
from basicsr.utils.lmdb_util import make_lmdb_from_imgs
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, casdyf, cut_off, hazed, save, scene, write_its
from torch.utils.data import DataLoader

from casdyf_basicsr.data import PairedHazeDataset, SyntheticHazeDataset
from casdyf_basicsr.data.crops import prepare
from casdyf_basicsr.data.settings import HazeSettings
from casdyf_basicsr.data.stream import Batches, Share, TrainingStream
from casdyf_basicsr.images import read_photo, to_tensor
from casdyf_basicsr.utils.errors import CasdyfError

OHAZE = "# O-HAZY NTIRE 2018"
# Hazy folder, clear folder, and the pairs in their order.
LAYOUTS = {
    "ITS": ("hazy", "clear", {"1_1_0.90179.png": "1.png", "1_2_0.9.png": "1.png", "10_1_0.8.png": "10.png"}),
    "OTS": ("haze", "clear", {"part1/0005_0.8_0.04.jpg": "0005.jpg", "part2/0050_1_0.2.jpg": "0050.jpg"}),
    "SOTS indoor": ("hazy", "gt", {"1400_1.png": "1400.png", "1400_10.png": "1400.png", "1401_1.png": "1401.png"}),
    "SOTS outdoor": ("hazy", "gt", {"0001_0.8_0.1.jpg": "0001.png", "0001_0.8_0.2.jpg": "0001.png"}),
    "Haze4K": ("train/haze", "train/gt", {"2_0.89_1.56.png": "2.png", "11_0.5_1.png": "11.png"}),
    "RESIDE-6K": ("hazy", "GT", {"1.png": "1.png", "1_1_0.9.png": "1_1_0.9.png", "1_2.png": "1_2.png"}),
    "Dense-Haze": ("hazy", "GT", {"01_hazy.png": "01_GT.png", "02_hazy.png": "02_GT.png"}),
    "NH-HAZE": ("NH-HAZE", "NH-HAZE", {"01_hazy.png": "01_GT.png", "02_hazy.png": "02_GT.png"}),
    "O-HAZE": (
        f"{OHAZE}/hazy",
        f"{OHAZE}/GT",
        {"01_outdoor_haze.jpg": "01_outdoor_GT.jpg", "03_outdoor_hazy.JPG": "03_outdoor_GT.jpg"},
    ),
    "I-HAZE": ("hazy", "GT", {"25_indoor_hazy.jpg": "25_indoor_GT.jpg", "31_indoor_hazy.jpg": "31_indoor_GT.JPG"}),
    "mirrored folders": ("hazy", "gt", {"a/雾 (1).png": "a/雾 (1).png", "b/雾 (1).png": "b/雾 (1).png"}),
}
STRAYS = [
    "Thumbs.db",
    ".DS_Store",
    "._1.png",
    "01_GT.png_Zone.Identifier",
    "__MACOSX/1.png",
    ".ipynb_checkpoints/1.png",
]
backends = pytest.mark.parametrize("backend", ["disk", "lmdb"])


def open_pairs(hazy="hazy", clear="clear", backend="disk", **settings):
    if backend == "lmdb":
        for folder in {hazy, clear}:
            casdyf("lmdb", folder)
        hazy, clear = f"{hazy}.lmdb", f"{clear}.lmdb"
    return PairedHazeDataset(
        {"dataroot_lq": hazy, "dataroot_gt": clear, "io_backend": {"type": backend}, "phase": "val", **settings}
    )


def its(backend="disk"):
    return open_pairs("datasets/ITS/hazy", "datasets/ITS/clear", backend, phase="train", gt_size=[16, 12], use_rot=True)


@backends
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, backend):
    hazy_root, clear_root, pairs = LAYOUTS[layout]
    border = 10 if layout == "SOTS indoor" else 0
    for seed, (hazy, clear) in enumerate(pairs.items()):
        save(f"{hazy_root}/{hazy}", scene(seed, 46, 62))
        save(f"{clear_root}/{clear}", scene(100 + seed, 46 + 2 * border, 62 + 2 * border))
    save("trans/1_1.png", scene(0))
    for stray in (Path(root, name) for root in (hazy_root, clear_root) for name in STRAYS):
        stray.parent.mkdir(exist_ok=True)
        stray.write_text("not an image")

    dataset = open_pairs(hazy_root, clear_root, backend)
    assert dataset.pairs == list(pairs.items())
    for index, (hazy, clear) in enumerate(pairs.items()):
        item, whole = dataset[index], to_tensor(read_photo(Path(clear_root, clear)).rgb)
        assert item["lq_path"].endswith(hazy) and item["gt_path"].endswith(clear)
        assert_identical(item["lq"], to_tensor(read_photo(Path(hazy_root, hazy)).rgb))
        assert_identical(item["gt"], whole[:, border : border + 46, border : border + 62])
    assert len({dataset[index]["result_name"] for index in range(len(dataset))}) == len(pairs)


def test_the_last_five_are_scenes_in_natural_order():
    for number in range(1, 13):
        save(f"clear/{number}.png", scene(number))
        for version in (1, 2):
            save(f"hazy/{number}_{version}.png", scene(number))

    def scenes(split):
        return [int(Path(clear).stem) for _, clear in open_pairs(split=split).pairs][::2]

    assert (scenes("all_but_last_5"), scenes("last_5")) == ([1, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 12])
    assert scenes("first_10") == list(range(1, 11))
    with pytest.raises(CasdyfError, match="12 scenes, too few"):
        scenes("all_but_last_12")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["hazy/7_1.png"], r"hazy/7_1\.png has no partner in clear"),
        (["clear/1.jpg"], r"hazy/1_1\.png has two partners in clear: 1\.jpg and 1\.png"),
        (["hazy/b/2_1.png", "clear/a/2.png", "clear/b/3.png"], r"hazy/b/2_1\.png has no partner"),
    ],
)
def test_wrong_partners_are_named(files, message):
    for file in ["hazy/1_1.png", "clear/1.png", *files]:
        save(file, scene(0))
    with pytest.raises(CasdyfError, match=message):
        open_pairs()


@backends
@pytest.mark.parametrize("size", [(25, 33), (22, 30), (24, 36), (48, 64), (32, 24)])
def test_a_mismatch_that_is_no_border_is_named(size, backend):
    save("hazy/1_1.png", scene(0))
    save("clear/1.png", scene(0, *size))
    with pytest.raises(CasdyfError, match=rf"1_1\.png is 32×24 but .*1\.png is {size[1]}×{size[0]}"):
        open_pairs(backend=backend)[0]


def test_a_root_above_the_other_is_refused():
    write_its()
    with pytest.raises(CasdyfError, match="lies inside the other"):
        open_pairs("datasets/ITS", "datasets/ITS/clear")


@given(*[st.integers(1, 30)] * 4, st.booleans())
def test_crops_have_their_size_and_stay_aligned(height, width, crop_height, crop_width, rotate):
    image = np.arange(height * width).reshape(height, width, 1)
    settings = HazeSettings(type="", gt_size=[crop_height, crop_width], use_hflip=True, use_rot=rotate)
    first, second = prepare([image, image + 1], settings)
    assert first.shape == (crop_height, crop_width, 1)
    assert (second - first == 1).all()
    areas = {min(height, a) * min(width, b) for a, b in ((crop_height, crop_width), (crop_width, crop_height))}
    assert len(np.unique(first)) in areas


def batches_of(dataset, steps=6, done=0, share=None, seed=0, workers=0):
    stream = TrainingStream(Batches(dataset, share or Share(4), seed), done, steps, workers)
    stream.set_epoch(stream.last_epoch)
    return list(stream)


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_folders_lmdb_and_memory_give_identical_samples_in_workers(start_method):
    write_its()
    expected = [(batch["lq"], batch["gt"]) for batch in batches_of(its())]
    kept = PairedHazeDataset(its().opt | {"keep_decoded": True})
    from_lmdb = its("lmdb")
    from_lmdb[0], pickle.loads(pickle.dumps(from_lmdb))[0]  # a handle is open, and there are two users of it
    for dataset in (its(), from_lmdb, kept):
        loader = DataLoader(
            Batches(dataset, Share(4), 0), None, sampler=range(1, 7), num_workers=1 + (start_method == "fork"),
            multiprocessing_context=start_method,
        )  # fmt: skip
        assert_identical([(batch["lq"], batch["gt"]) for batch in loader], expected)


def test_a_sample_depends_on_seed_and_position_alone():
    write_its()
    whole = batches_of(its())
    crops, paths = torch.cat([batch["lq"] for batch in whole]), [path for batch in whole for path in batch["lq_path"]]
    assert len(set(paths[:10])) == len(set(paths[10:20])) == 10
    assert paths[:10] != paths[10:20]
    assert len(crops.unique(dim=0)) == 24
    assert_identical(batches_of(its(), 2, done=2, workers=2)[1]["lq"], crops[12:16])
    assert_identical(batches_of(its(), 2, share=Share(2, rank=1, world_size=2))[1]["lq"], crops[6:8])
    assert not torch.equal(batches_of(its(), 1, seed=1)[0]["lq"], crops[:4])


def test_basicsr_reads_our_lmdb_and_we_read_its():
    for side in ("hazy", "clear"):
        save(f"{side}/1.png", scene(len(side)))
    ours = open_pairs(backend="lmdb")
    options = {"io_backend": {"type": "lmdb"}, "phase": "val", "scale": 1}
    theirs = PairedImageDataset(options | {"dataroot_lq": "hazy.lmdb", "dataroot_gt": "clear.lmdb"})[0]
    make_lmdb_from_imgs("hazy", "stock.lmdb", ["1.png"], ["1"], map_size=2**20)
    stock = PairedHazeDataset(ours.opt | {"dataroot_lq": "stock.lmdb", "dataroot_gt": None})
    assert_identical(theirs["lq"], stock[0]["lq"])
    assert_identical(theirs["lq"], open_pairs()[0]["lq"])


def test_lmdb_fits_any_sizes_and_a_failed_build_leaves_nothing():
    save("hazy/1.png", scene(0, 1, 1))
    big = save("hazy/2.bmp", np.random.default_rng(0).integers(0, 256, (2600, 2600, 3), np.uint8))
    cut_off(save("hazy/3.png", scene(0)))
    with pytest.raises(CasdyfError, match=r"hazy/3\.png"):
        casdyf("lmdb", "hazy")
    assert list(Path().iterdir()) == [Path("hazy")]
    Path("hazy/3.png").unlink()
    casdyf("lmdb", "hazy")
    with lmdb.open("hazy.lmdb", readonly=True) as database, database.begin() as transaction:
        assert transaction.get(b"2") == big.read_bytes()
    with pytest.raises(CasdyfError, match="already exists"):
        casdyf("lmdb", "hazy")
    with pytest.raises(CasdyfError, match=r"is an LMDB: set io_backend\.type"):
        open_pairs("hazy.lmdb", None)
    cut_off("hazy.lmdb/data.mdb")
    with pytest.raises(CasdyfError, match=r"hazy\.lmdb is cut off"):
        PairedHazeDataset({"dataroot_lq": "hazy.lmdb", "io_backend": {"type": "lmdb"}, "phase": "test"})[1]


def test_an_lmdb_is_measured_in_its_own_pages(monkeypatch):
    write_its()
    monkeypatch.setattr(mmap, "PAGESIZE", 2**16)  # as on many ARM servers
    assert its("lmdb")[0]["lq"].shape == (3, 16, 12)


def test_synthetic_haze_follows_the_scattering_model():
    save("clear/a.png", scene(0))
    depth = np.linspace(0, 40, 24 * 32).reshape(24, 32)
    Path("depth").mkdir()
    np.save("depth/a.npy", np.where(depth == 0, np.inf, depth))
    haze = {"dataroot_gt": "clear", "dataroot_depth": "depth", "airlight": [0.8, 0.8], "beta": [1.5, 1.5]}
    item = SyntheticHazeDataset(haze | {"phase": "val"})[0]
    transmission = torch.from_numpy(np.exp(-1.5 * np.where(depth == 0, 1, depth / 40))).float()
    torch.testing.assert_close(item["lq"], (255 * (item["gt"] * transmission + 0.8 * (1 - transmission))).round() / 255)


def test_random_haze_is_fixed_for_validation_and_fresh_for_training():
    save("clear/a.png", scene(0))
    fixed, fresh = (
        SyntheticHazeDataset({"dataroot_gt": "clear", "phase": x, "hazes_per_image": 2}) for x in ("val", "train")
    )
    assert_identical(fixed[1]["lq"], fixed[1]["lq"])
    assert not torch.equal(fixed[0]["lq"], fixed[1]["lq"])
    assert not torch.equal(fresh[0]["lq"], fresh[0]["lq"])


@pytest.mark.slow
def test_check_passes_clean_data_and_reports_every_kind_of_fault():
    write_its()
    casdyf("options", "options")
    arguments = "check", "-opt", "options/train_casdyf_its.yml"
    clean = casdyf(*arguments)
    assert clean.exit_code == 0
    assert "train: 10 hazy images, 5 clear ones. Sizes: 10 of 32×24." in clean.stdout
    assert read_photo(Path("results/check_casdyf_its/train.png")).colour.std() > 10

    cut_off("datasets/ITS/hazy/1_1_0.9.png")
    save("datasets/ITS/hazy/2_1_0.9.png", scene(2))
    save("datasets/ITS/hazy/3_1_0.9.png", scene(3, 9, 9))
    save("datasets/SOTS/indoor/gt/1500.jpg", scene(4, 48, 64), quality=92)  # scene 4, renamed, enlarged and compressed
    save("datasets/SOTS/indoor/gt/5.png", scene(77))  # a training image's name alone is no leak
    save("datasets/SOTS/indoor/hazy/1500_1.png", hazed(scene(4, 48, 64)))
    save("datasets/SOTS/indoor/hazy/5_1.png", hazed(scene(77)))
    assert "Training leaves out the 1 scenes" in casdyf(*arguments).stdout
    assert "1500.jpg" not in Path("results/check_casdyf_its/problems.txt").read_text()
    assert casdyf(*arguments, "datasets:train:keep_test_scenes=true").exit_code == 1
    problems = Path("results/check_casdyf_its/problems.txt").read_text().splitlines()
    expected = ["1_1_0.9.png", "2_1_0.9.png is identical", "3_1_0.9.png is 9×9", "1500.jpg is also in the training"]
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


def test_check_reports_swapped_roots_and_other_scenes_and_says_what_it_left_out():
    for number in range(1, 7):
        save(f"hazy/{number}.png", hazed(scene(9 if number == 4 else number)))
        save(f"clear/{number}.png", scene(number))
    save("clear/7.png", scene(7)).rename("hazy/7.gif")
    sets = {
        key: {"type": "PairedHazeDataset", "dataroot_lq": hazy, "dataroot_gt": clear}
        for key, (hazy, clear) in {"test": ("hazy", "clear"), "test_2": ("clear", "hazy")}.items()
    }
    Path("a.yml").write_text(json.dumps({"name": "a", "datasets": sets, "path": {"pretrain_network_g": "a.pth"}}))
    result = casdyf("check", "-opt", "a.yml")
    assert result.exit_code == 1
    assert "Paired by the same name, such as 1.png with 1.png." in result.stdout
    assert re.search(r"Skipped.*hazy/7\.gif", result.stdout)
    expected = [
        "hazy/4.png and clear/4.png show different",
        "test_2: dataroot_lq and dataroot_gt look swapped",
        "4.png",
    ]
    problems = Path("results/check_a/problems.txt").read_text().splitlines()
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


class WorkerIds:
    def __len__(self):
        return 2

    def __getitem__(self, _):
        return {"process": os.getpid()}


def test_workers_live_from_epoch_to_epoch():
    stream = TrainingStream(Batches(WorkerIds(), Share(2), seed=0), steps_done=0, steps=3, workers=1)
    epochs = [stream.set_epoch(epoch) or [int(batch["process"][0]) for batch in stream] for epoch in range(3)]
    assert epochs[0] == epochs[1] == epochs[2] != [os.getpid()]
    assert len(epochs[0]) == 1


@pytest.mark.parametrize("text", ["2.png (24,32,3) 1\n4.png (24,32,3) 1\n", "\ufeff./2.png\r\n\r\n4.png \r\n"])
def test_a_meta_info_file_chooses_the_scenes(text):
    write_its()
    Path("meta.txt").write_text(text, encoding="utf-8")
    options = {"dataroot_lq": "datasets/ITS/hazy", "dataroot_gt": "datasets/ITS/clear", "meta_info_file": "meta.txt"}
    assert [clear for _, clear in PairedHazeDataset(options).pairs] == ["2.png", "2.png", "4.png", "4.png"]
    Path("meta.txt").write_text("2.png\n9.png\n")
    with pytest.raises(CasdyfError, match=r"meta\.txt lists 9\.png"):
        PairedHazeDataset(options)
