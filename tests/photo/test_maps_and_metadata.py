"""GeoTIFFs, 360° photos and captions, and `--strip-metadata`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageCms, IptcImagePlugin, PngImagePlugin
from support import save
from videos import HAZY, panorama, run, seam

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.images import Photo, read_photo

VALID = np.indices(HAZY.shape[:2]).sum(0) > 50
IPTC = b"\x1c\2\x78\0\7Secret."
SPHERE = b'<rdf:Description dc:title="Secret" GPano:ProjectionType="equirectangular"%s/>'


def no_data(value):
    return [(42113, "s", 0, str(value), True)]


def transparent_result():
    """The result where the pixels outside `VALID` are transparent."""
    return Photo(HAZY, VALID[..., None] * np.uint8(255)).edited(lambda rgb: dehaze(load_network("photo"), rgb)).rgb


@pytest.mark.parametrize("flags", [(), ("--strip-metadata",)])
@pytest.mark.parametrize("mark", [0, 255])
def test_no_data_is_as_transparency(mark, flags):
    tifffile.imwrite("a.tif", np.where(VALID[..., None], HAZY, np.uint8(mark)), extratags=no_data(mark))
    assert run("a.tif", *flags).exit_code == 0
    with tifffile.TiffFile("out/a.tif") as file:
        result = file.asarray()
        assert file.pages[0].nodata == mark
    assert (result[~VALID] == mark).all()
    assert_array_equal(result[VALID], transparent_result()[VALID].clip(mark == 0, 255 - (mark == 255)))


@pytest.mark.parametrize("mark", [0, 255])
def test_no_valid_sample_becomes_no_data(mark):
    tifffile.imwrite("a.tif", HAZY, extratags=no_data(mark))
    assert mark not in HAZY
    assert run("a.tif", "-w", "levels").exit_code == 0
    assert np.abs(tifffile.imread("out/a.tif").astype(int) - mark).min() == 1


def test_no_data_does_not_count_towards_the_bit_depth():
    tifffile.imwrite("a.tif", np.where(VALID[..., None], HAZY.astype(np.uint16) * 16, 65535), extratags=no_data(65535))
    assert run("a.tif").exit_code == 0
    assert np.abs(tifffile.imread("out/a.tif") / 16 - transparent_result())[VALID].mean() < 1


def test_no_data_in_a_palette_becomes_alpha():
    palette = np.tile(np.arange(256, dtype=np.uint16)[::-1] * 257, (3, 1))
    tifffile.imwrite("a.tif", HAZY[..., 0] * VALID, colormap=palette, extratags=no_data(0))
    assert run("a.tif").exit_code == 0
    assert_array_equal(tifffile.imread("out/a.tif")[..., 3], VALID * 255)


@pytest.mark.parametrize("inside", [True, False])
def test_a_mask_becomes_alpha(inside):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(HAZY * VALID[..., None], metadata=None)
        if inside:
            file.write(VALID, subfiletype=4, photometric="mask", metadata=None)
        else:
            tifffile.imwrite("a.tif.msk", VALID * np.uint8(255))
    assert run("a.tif").exit_code == 0
    expected = np.dstack([transparent_result(), VALID * 255]) * VALID[..., None]
    assert_array_equal(tifffile.imread("out/a.tif"), expected)


def test_world_files_and_projections_follow_their_picture():
    save("in/a.tif", HAZY)
    Path("in/a.tfw").write_text("world")
    Path("in/a.PRJ").write_text("projection")
    done = run("in")
    assert (done.exit_code, "Skipped" in done.stderr) == (0, False)
    assert run("in/a.tif", "-o", "out/b.png").exit_code == 0
    assert run("in/a.tif", "-o", "out/c.tif", "--strip-metadata").exit_code == 0
    copies = {path.name: path.read_text() for path in Path("out").iterdir() if path.suffix not in (".tif", ".png")}
    assert copies == {"a.tfw": "world", "a.PRJ": "projection", "b.pgw": "world", "b.PRJ": "projection"}
    Path("d.tfw").write_text("another")
    assert "d.tfw already exists" in run("in/a.tif", "-o", "d.tif").stderr
    assert run("in/a.tif", "-o", "in/a.jpg").exit_code == 0  # it shares the input's projection


@pytest.mark.parametrize("flags", [(), ("-w", "dcp"), ("--strip-metadata",)])
def test_a_360_photo_gets_no_seam(flags):
    assert run(save("a.webp", panorama(), lossless=True, xmp=SPHERE % b""), *flags).exit_code == 0
    result = read_photo(Path("out/a.webp"))
    assert seam(result.rgb) < 1.5 * max(seam(result.rgb[:, :2]), seam(result.rgb[:, -2:]), 1)
    assert b'GPano:ProjectionType="equirectangular"' in result.metadata.xmp


def test_a_partial_panorama_has_ends_of_its_own():
    xmp = SPHERE % b' GPano:CroppedAreaImageWidthPixels="128" GPano:FullPanoWidthPixels="512"'
    assert run(save("a.webp", HAZY, lossless=True, xmp=xmp)).exit_code == 0
    assert_array_equal(read_photo(Path("out/a.webp")).rgb, dehaze(load_network("photo"), HAZY))


@pytest.mark.parametrize("kind", ["I", 7], ids=["as Photoshop writes it", "as bytes"])
def test_a_tiff_keeps_its_caption_and_iptc(kind):
    tags = [(33723, kind, len(IPTC) // (4 if kind == "I" else 1), IPTC, True)]
    tifffile.imwrite("a.tif", HAZY, description="Fog", extratags=tags)
    for source, result in (("a.tif", "b.tif"), ("b.tif", "c.jpg"), ("c.jpg", "d.tif")):
        assert run(source, "-o", result).exit_code == 0
        with Image.open(result) as image:
            assert IptcImagePlugin.getiptcinfo(image) == {(2, 120): b"Secret."}
            assert image.getexif()[ExifTags.Base.ImageDescription] == "Fog"


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_stripping_leaves_only_the_picture(suffix):
    tags, text = Image.Exif(), PngImagePlugin.PngInfo()
    tags.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Secret", ExifTags.IFD.GPSInfo: {18: "Secret"}})
    tags.update({33723: IPTC, 34737: "Secret"} if suffix == "tif" else {})
    text.add_text("Comment", "Secret")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    settings = {"exif": tags.tobytes(), "xmp": SPHERE % b"", "comment": "Secret", "pnginfo": text}
    source = save(f"a.{suffix}", HAZY, icc_profile=profile, **settings)
    assert run(source, "--strip-metadata", "--before-after").exit_code == run(source, "-o", "kept").exit_code == 0
    assert b"Secret" in Path("kept", source).read_bytes()
    assert not any(b"Secret" in path.read_bytes() for path in Path("out").rglob("*.*"))
    stripped, kept = (read_photo(Path(folder, source)) for folder in ("out", "kept"))
    assert (stripped.profile, stripped.metadata.exif) == (profile, None)
    assert_array_equal(stripped.rgb, kept.rgb)
