"""Depth maps as sensors, MATLAB and depth networks write them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from support import cut_off, save, scene

from casdyf_basicsr.data import SyntheticHazeDataset
from casdyf_basicsr.utils.errors import CasdyfError

SIZE = (24, 32)
RAMP = np.linspace(0, 1, 24 * 32).reshape(SIZE)
MILLIMETRES = (1000 + 5000 * RAMP).round()
PATCH = np.s_[4:8, 4:8]


@pytest.fixture(autouse=True)
def _folders(_isolated):
    Path("depth").mkdir()


def depth_used(size=SIZE, **settings):
    """The depth in [0, 1] that the haze was made with."""
    save("clear/a.png", scene(0, *size))
    options = {"dataroot_gt": "clear", "dataroot_depth": "depth", "beta": [1, 1], "phase": "val", **settings}
    return -SyntheticHazeDataset(options)[0]["t"][0].log().numpy()


def with_patch(depth, value):
    depth = depth.copy()
    depth[PATCH] = value
    return depth


def write_hdf5(**variables):
    """As MATLAB 7.3 does: after a header, and with the axes reversed."""
    with h5py.File("depth/a.mat", "w", userblock_size=512) as file:
        file.update({name: array.T for name, array in variables.items()})


def write_older_mat(**variables):
    scipy.io.savemat("depth/a.mat", variables)


@pytest.mark.parametrize("mark", [0, 65535])
def test_a_sensors_holes_and_saturated_pixels_are_unmeasured(mark):
    save("depth/a.png", with_patch(MILLIMETRES, mark).astype(np.uint16))
    assert depth_used() == pytest.approx(with_patch(MILLIMETRES / 6000, 1), abs=1e-5)


@given(st.integers(300, 3000), st.integers(4000, 30000), st.sampled_from([np.uint16, np.int32, np.float32]))
def test_both_marks_in_one_map_are_as_nan(nearest, farthest, dtype):
    depth = (nearest + (farthest - nearest) * RAMP).round()
    marked = with_patch(depth, 0)
    marked[10] = 65535
    np.save("depth/a.npy", marked.astype(dtype))
    found = depth_used()
    np.save("depth/a.npy", np.where(marked == depth, depth, np.nan))
    assert np.array_equal(found, depth_used())


@pytest.mark.parametrize(
    "stored",
    [
        with_patch(MILLIMETRES / 1000, 0).astype(np.float32),
        with_patch(MILLIMETRES / 6000 * 255, 0).astype(np.uint8),
    ],
    ids=["metres", "divided by the largest"],
)
def test_holes_are_found_in_other_units(stored):
    np.save("depth/a.npy", stored)
    assert depth_used() == pytest.approx(with_patch(stored / stored.max(), 1), abs=1e-5)


@pytest.mark.parametrize(("top", "dtype"), [(255, np.uint8), (65535, np.uint16), (1, np.float32), (100, np.uint8)])
def test_values_that_run_up_to_zero_and_to_the_top_keep_both(top, dtype):
    stored = (with_patch(RAMP, 0) * top).astype(dtype)
    np.save("depth/a.npy", stored)
    assert depth_used() == pytest.approx(stored / top, abs=1e-5)
    assert depth_used(border=2)[2, 2] == 0  # though what is left of the map has a gap


@pytest.mark.parametrize("size", [SIZE, (24, 24)])
@pytest.mark.parametrize("write", [write_hdf5, write_older_mat])
def test_matlabs_files_are_read_the_right_way_round(write, size):
    depth = MILLIMETRES[:, : size[1]]
    for variables in ({"D": depth}, {"airlight": np.ones((1, 3)), "depth": depth}):
        write(**variables)
        assert depth_used(size) == pytest.approx(depth / depth.max(), abs=1e-5)
    write(near=depth, far=depth)
    with pytest.raises(CasdyfError, match=r"a\.mat: it needs one variable, or one called depth, but has .*near"):
        depth_used(size)
    write(depth=depth)
    cut_off("depth/a.mat")
    with pytest.raises(CasdyfError, match=r"Cannot read the depth map depth/a\.mat"):
        depth_used(size)


@pytest.mark.parametrize("shape", [(1, 1, *SIZE), (1, *SIZE), (*SIZE, 1), (1, *SIZE, 1)])
def test_a_networks_batch_and_channel_axes_are_dropped(shape):
    stored = (MILLIMETRES / 1000).astype(np.float16)
    np.save("depth/a.npy", stored.reshape(shape))
    assert depth_used() == pytest.approx(stored.astype(float) / 6, abs=1e-5)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (np.ones((2, 1, *SIZE)), r"has the shape \(2, 1, 24, 32\), but a depth map of its photo has \(24, 32\)"),
        (np.ones((3, *SIZE)), r"has the shape \(3, 24, 32\)"),
        (np.ones(5), r"has the shape \(5,\)"),
        (np.ones((1, 1, 12, 16)), "is 16×12, but its photo is 32×24"),
        (np.ones(SIZE, complex), "holds complex128 values"),
        (scene(0), "is in colour"),
        (np.zeros(SIZE), "is no depth map"),
    ],
)
def test_what_is_no_depth_map_of_the_photo_says_why(stored, message):
    np.save("depth/a.npy", stored)
    with pytest.raises(CasdyfError, match=rf"a\.npy {message}"):
        depth_used()
