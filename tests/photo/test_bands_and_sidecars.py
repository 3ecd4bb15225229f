"""A TIFF's further bands reach its result, and a replaced result's world files go with it."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from support import save, scene
from videos import HAZY, run

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.images import read_photo

PLANES = scene(1, *HAZY.shape[:2]) | 1
UNSPECIFIED, ALPHA = 0, 2


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("kinds", [(UNSPECIFIED,), (UNSPECIFIED, ALPHA), (UNSPECIFIED, ALPHA, UNSPECIFIED)], ids=str)
def test_further_bands_are_kept_untouched_and_in_order(kinds, scale):
    extras = PLANES[..., : len(kinds)] * scale
    tifffile.imwrite("a.tif", np.dstack([HAZY * scale, extras]), photometric="rgb", extrasamples=kinds)
    assert run("a.tif", "--strip-metadata", "--before-after").exit_code == 0
    with tifffile.TiffFile("out/a.tif") as file:
        assert file.pages[0].extrasamples == kinds
        result = file.asarray()
    assert_array_equal(result[..., 3:], extras, strict=True)
    np.testing.assert_allclose(result[..., :3], dehaze(load_network("photo"), HAZY * scale), atol=1)


@pytest.mark.parametrize("colours", [1, 3])
def test_further_bands_are_turned_upright_with_the_picture(colours):
    samples = np.dstack([HAZY[..., :colours], PLANES[..., 0]])
    photometric = "rgb" if colours == 3 else "minisblack"
    tifffile.imwrite("a.tif", samples, photometric=photometric, extrasamples=[0], extratags=[(274, "H", 1, 6, True)])
    assert run("a.tif", "--strength", 0, "-w", "levels").exit_code == 0
    assert_array_equal(tifffile.imread("out/a.tif"), np.rot90(samples, -1))


def test_a_format_without_room_for_further_bands_gets_a_warning():
    tifffile.imwrite("a.tif", np.dstack([HAZY, PLANES[..., 0]]), photometric="rgb", extrasamples=[0])
    assert "Warning" not in run("a.tif").stderr
    done = run("a.tif", "--png")
    assert done.exit_code == 0
    assert "out/a.png lacks the further bands of a.tif" in done.stderr
    assert read_photo(Path("out/a.png")).alpha is None


def write_map(name, *sidecars):
    save(f"in/{name}", HAZY)
    for sidecar in sidecars:
        Path("in", sidecar).write_text("a place")


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_stripping_removes_the_world_files_of_the_results_that_it_replaces():
    write_map("a.jpg", "a.jgw", "a.prj")
    write_map("a.png", "a.WLD")  # the two share a.prj and a.WLD
    assert run("in").exit_code == 0
    assert names_in("out") == names_in("in")
    assert run("in", "--strip-metadata").exit_code == 1
    assert names_in("out") == names_in("in")
    done = run("in", "--strip-metadata", "--overwrite")
    assert (done.exit_code, "Warning" in done.stderr) == (0, False)
    assert names_in("out") == {"a.jpg", "a.png"}
    assert len(names_in("in")) == 5


def test_a_result_does_not_inherit_the_place_of_the_one_that_it_replaces():
    write_map("a.jpg", "a.jgw", "a.prj")
    write_map("b.jpg", "b.wld")
    for source in ("in/a.jpg", "in/b.jpg", "in/b.jpg"):
        assert run(source, "-o", "out/[c].jpg", "--overwrite").exit_code == 0
    assert names_in("out") == {"[c].jpg", "[c].wld"}


@pytest.mark.parametrize("folder", ["in", "out"], ids=["the input's", "a shapefile's"])
def test_a_projection_that_another_file_uses_is_left_with_a_warning(folder):
    write_map("a.tif", "a.tfw", "a.prj")
    assert run("in/a.tif", "-o", f"{folder}/a.jpg").exit_code == 0
    if folder == "out":
        Path("out/a.shp").touch()
    before = names_in(folder)
    done = run("in/a.tif", "-o", f"{folder}/a.jpg", "--strip-metadata", "--overwrite")
    assert before - names_in(folder) == {"a.jgw"}
    assert f"{folder}/a.prj was left" in done.stderr
