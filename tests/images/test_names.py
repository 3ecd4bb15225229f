"""No picture is left out without a word."""

from pathlib import Path

import pytest
from support import save, scene

from casdyf_basicsr.images import list_images, list_photos, passed_over_note, read_photo
from casdyf_basicsr.utils.errors import CasdyfError


def test_every_visible_file_is_a_photo_or_is_passed_over_by_name():
    photos, others = ["1.mpo", "2.RW2", "3.pef", "4.HEIC", "5.mov", "6.avif"], ["a.txt", "b.xmp", "c.aae", "d"]
    for name in [*photos, *others, "Thumbs.db", "._1.jpg"]:
        Path(name).touch()
    Path("trip").symlink_to("unplugged")
    assert list_photos(Path(), {".mov"}) == ([*photos, "trip"], others)
    assert passed_over_note(others).endswith("a.txt, b.xmp, c.aae and 1 more.")
    assert not passed_over_note([])
    with pytest.raises(CasdyfError, match="trip is a link to unplugged, which does not exist"):
        read_photo(Path("trip"))


def test_a_raw_file_is_not_taken_for_the_tiff_of_its_preview():
    with pytest.raises(CasdyfError, match=r"a\.NEF is a camera raw file"):
        read_photo(save("a.NEF", scene(0), format="TIFF"))


def test_a_data_set_with_a_dangling_link_is_refused():
    save("hazy/part1/1.png", scene(0))
    Path("hazy/part2").symlink_to("../moved")
    with pytest.raises(CasdyfError, match=r"hazy/part2 is a link to \.\./moved"):
        list_images(Path("hazy"))
