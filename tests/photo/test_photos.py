"""`casdyf dehaze` on files as people bring them, each against the result for its plain pixels."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
import videos
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from support import casdyf, cut_off, hazed, save, scene, tiny_checkpoint

from casdyf_basicsr import dehaze, load_network
from casdyf_basicsr.archs.dark_channel import dark_channel_prior
from casdyf_basicsr.images import read_photo
from casdyf_basicsr.photo import twin
from casdyf_basicsr.photo.dehazer import Dehazer
from casdyf_basicsr.utils.errors import CasdyfError

RGB = scene(0, 13, 21)
DEEP = RGB.astype(np.uint16) * 256 + scene(1, 13, 21)
ALPHA = scene(2, 13, 21)[..., :1] | 1
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TAKEN = "2020:02:02 02:02:02"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    return tiny_checkpoint(tmp_path_factory.mktemp("weights") / "tiny.pth")


@pytest.fixture(scope="module")
def cleared(weights):
    network = load_network(weights)
    return lambda pixels: dehaze(network, np.asarray(pixels))


@pytest.fixture
def run(weights):
    return lambda *arguments: videos.run("-w", weights, *arguments)


def exif(orientation=1):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation], tags[ExifTags.Base.Make] = orientation, "Pinhole"
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: TAKEN}
    return tags.tobytes()


def pixels_of(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_results_are_upright_and_keep_profile_and_exif(suffix, orientation, run, cleared):
    source = save(f"a.{suffix}", RGB, exif=exif(orientation), icc_profile=PROFILE)
    assert run(source).exit_code == 0
    expected = cleared(pixels_of(source))
    if suffix == "jpg":
        expected = pixels_of(save("cleared.jpg", expected, quality=95, subsampling=0))
    with Image.open(f"out/a.{suffix}") as result:
        assert result.size == ((13, 21) if orientation > 4 else (21, 13))
        assert result.info["icc_profile"] == PROFILE
        assert result.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert result.getexif()[ExifTags.Base.Make] == "Pinhole"
        assert result.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] == TAKEN
        np.testing.assert_array_equal(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_with_alpha_orientation_and_profile(suffix, orientation, run, cleared):
    stored = np.dstack([DEEP, ALPHA * np.uint16(255)])
    if suffix == "tif":
        tags = [(274, "H", 1, orientation, True), (271, "s", 0, "Pinhole", True)]
        tifffile.imwrite("a.tif", stored, extrasamples=["unassalpha"], iccprofile=PROFILE, extratags=tags)
    else:
        encoded, chunks = cv2.imencode(".png", stored[..., [2, 1, 0, 3]])[1].tobytes(), io.BytesIO()
        PngImagePlugin.putchunk(chunks, b"eXIf", exif(orientation)[6:])
        PngImagePlugin.putchunk(chunks, b"iCCP", b"p\0\0" + zlib.compress(PROFILE))
        Path("a.png").write_bytes(encoded[:33] + chunks.getvalue() + encoded[33:])
    planes = [save(f"{n}.png", stored[..., n], exif=exif(orientation)) for n in range(4)]
    upright = np.dstack([pixels_of(plane) for plane in planes])

    assert run(f"a.{suffix}").exit_code == 0
    result = tifffile.imread("out/a.tif") if suffix == "tif" else cv2.imread("out/a.png", -1)[..., [2, 1, 0, 3]]
    assert result.dtype == np.uint16
    np.testing.assert_array_equal(result, np.dstack([cleared(upright[..., :3]), upright[..., 3]]))
    with Image.open(f"out/a.{suffix}") as image:
        assert (image.info["icc_profile"], image.getexif()[ExifTags.Base.Make]) == (PROFILE, "Pinhole")


def grey(cleared, plane):
    return cv2.cvtColor(cleared(np.dstack([plane] * 3)), cv2.COLOR_RGB2GRAY)


PALETTE = Image.fromarray(RGB).quantize(16)
KINDS = {
    "rgba.png": (np.dstack([RGB, ALPHA]), {}, lambda cleared: np.dstack([cleared(RGB), ALPHA])),
    "rgba.webp": (
        np.dstack([RGB, ALPHA]),
        {"lossless": True, "exact": True},
        lambda cleared: np.dstack([cleared(RGB), ALPHA]),
    ),
    "grey.png": (RGB[..., 0], {}, lambda cleared: grey(cleared, RGB[..., 0])),
    "grey alpha.png": (
        np.dstack([RGB[..., 0], ALPHA]),
        {},
        lambda cleared: np.dstack([grey(cleared, RGB[..., 0]), ALPHA]),
    ),
    "grey16.png": (DEEP[..., 0], {}, lambda cleared: grey(cleared, DEEP[..., 0])),
    "grey16.tif": (DEEP[..., 0], {}, lambda cleared: grey(cleared, DEEP[..., 0])),
    "palette.png": (PALETTE, {}, lambda cleared: cleared(PALETTE.convert("RGB"))),
    "palette alpha.png": (
        PALETTE,
        {"transparency": b"\xff\xff\xff\x09"},
        lambda cleared: np.dstack([cleared(PALETTE.convert("RGB")), np.where(np.asarray(PALETTE) == 3, 9, 255)]),
    ),
    "lzw.TIFF": (RGB, {"compression": "tiff_lzw"}, lambda cleared: cleared(RGB)),
    "cmyk.tif": (Image.fromarray(RGB).convert("CMYK"), {}, lambda cleared: cleared(RGB)),
    "a bmp.png": (RGB, {"format": "BMP"}, lambda cleared: cleared(RGB)),
    "an rgba png.jpg": (np.dstack([RGB, ALPHA]), {"format": "PNG"}, lambda cleared: np.dstack([cleared(RGB), ALPHA])),
    "[red] 雾 туман (1).bmp": (RGB, {}, lambda cleared: cleared(RGB)),
    "dot.png": (RGB[:1, :1], {}, lambda cleared: cleared(RGB[:1, :1])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_kinds_of_file(name, run, cleared):
    pixels, settings, expected = KINDS[name]
    assert run(save(name, pixels, **settings)).exit_code == 0
    np.testing.assert_array_equal(pixels_of(Path("out", name)), expected(cleared))


def written():
    return {path.relative_to("out").as_posix() for path in Path("out").rglob("*") if path.is_file()}


def test_folders_are_mirrored_and_names_never_collide(run):
    for name in ("in/a.jpg", "in/a.png", "in/sub/a.jpg", "other/a.jpg"):
        save(name, RGB)
    for stray in ("Thumbs.db", ".DS_Store", "._a.jpg"):
        Path("in", stray).write_text("x")
    assert run("in").exit_code == 0
    assert written() == {"a.jpg", "a.png", "sub/a.jpg"}
    assert run("in", "--png", "--before-after", "-o", "out/p").exit_code == 0
    assert {"p/a.jpg.png", "p/a.png", "p/sub/a.png", "p/before_after/a.jpg.png"} < written()
    assert read_photo(Path("out/p/before_after/a.png")).colour.shape == (13, 46, 3)
    assert run("in/a.jpg", "other", "-o", "out/two").exit_code == 0
    assert {"two/in/a.jpg", "two/other/a.jpg"} < written()


def test_inputs_are_never_overwritten_and_results_only_on_request(run):
    original = save("in/a.png", RGB).read_bytes()
    Path("link").symlink_to("in")
    for out in ("in", "link"):
        with pytest.raises(CasdyfError, match="never overwritten"):
            run("in", "-o", out, "--overwrite")
    save("out/a.png", RGB)
    refused = run("in")
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (1, True)
    assert Path("out/a.png").read_bytes() == original
    assert run("in", "--overwrite").exit_code == 0
    assert Path("in/a.png").read_bytes() == original != Path("out/a.png").read_bytes()


def test_bad_files_are_reported_and_the_rest_go_on(run):
    for suffix in ("jpg", "png", "webp", "tif", "bmp"):
        cut_off(save(f"in/cut.{suffix}", scene(0, 200, 200)))
    save("in/pages.tif", RGB, save_all=True, append_images=[Image.fromarray(RGB)])
    Path("in/empty.png").touch()
    Path("in/phone.heic").write_text("x")
    header = io.BytesIO(save("in/huge.png", RGB).read_bytes())
    header.seek(8)
    PngImagePlugin.putchunk(header, b"IHDR", struct.pack(">IIBBBBB", 20_000, 13_000, 8, 2, 0, 0, 0))
    Path("in/huge.png").write_bytes(header.getvalue())
    bad = [path.name for path in Path("in").iterdir()]
    save("in/z.png", RGB)

    result = run("in", "absent.png")
    assert (result.exit_code, written()) == (1, {"z.png"})
    assert all(name in result.stderr for name in [*bad, "absent.png"])
    assert "huge.png is larger than the limit of 250 megapixels" in result.stderr


def test_it_needs_no_weights_and_takes_dcp_and_a_strength():
    hazy = hazed(scene(0, 40, 60))
    save("a.png", hazy)
    prior = dark_channel_prior(np.float32(hazy / 255)) * 255
    for flags, expected in {
        (): dehaze(load_network("photo"), hazy),
        ("--strength", 0.5): dehaze(load_network("photo"), hazy, 0.5),
        ("-w", "dcp"): prior,
        ("-w", "dcp", "--strength", 0.5): (prior + hazy) / 2,
    }.items():
        assert casdyf("dehaze", "a.png", "-o", "out", "--overwrite", "--device", "cpu", *flags).exit_code == 0
        np.testing.assert_allclose(pixels_of("out/a.png"), expected, atol=0.51)
    with pytest.raises(CasdyfError, match=r"absent\.pth"):
        casdyf("dehaze", "a.png", "-w", "absent.pth")


def test_no_file_is_passed_over_without_a_word(run):
    save("in/stereo.mpo", RGB, format="MPO", save_all=True, append_images=[Image.fromarray(RGB)])
    for name in ("camera.rw2", "camera.pef", "notes.xyz"):
        Path("in", name).write_text("x")
    result = run("in")
    assert (result.exit_code, written()) == (1, {"stereo.jpg"})
    assert all(name in result.stderr for name in ("camera.rw2", "camera.pef", "xyz"))


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**58),
        lambda: cv2.resize(np.zeros((1, 1, 4)), (2**26, 2**26)),
    ],
    ids=["NumPy", "PyTorch", "OpenCV"],
)
def test_a_photo_that_runs_out_of_memory_fails_alone(allocate, run, monkeypatch):
    array = Dehazer.array
    monkeypatch.setattr(Dehazer, "array", lambda self, image: allocate() if len(image) > 20 else array(self, image))
    result = run(save("large.png", scene(0)), save("small.png", RGB))
    assert (result.exit_code, written()) == (1, {"small.png"})
    assert "large.png: there is not enough memory" in result.stderr


def test_exif_keeps_its_accents_and_broken_exif_spoils_nothing(run, cleared):
    accented = exif(6).replace(b"Pinhole", "© Zoë".encode())
    assert run(save("a.jpg", RGB, exif=accented), save("b.png", RGB, exif=b"Exif\0\0rubbish")).exit_code == 0
    assert "© Zoë".encode() in Path("out/a.jpg").read_bytes()
    np.testing.assert_array_equal(pixels_of("out/b.png"), cleared(RGB))


@pytest.mark.parametrize("colour", [RGB, RGB[..., :1]], ids=["rgb", "grey"])
def test_colours_under_alpha_zero_neither_change_nor_count(colour, run):
    visible = scene(3, 13, 21)[..., :1] > 100
    for hidden in (0, 255):
        source = save(f"{hidden}.png", np.dstack([np.where(visible, colour, np.uint8(hidden)), ALPHA * visible]))
        assert run(source, "--before-after").exit_code == 0
        assert (pixels_of(f"out/{hidden}.png")[~visible[..., 0]][:, :-1] == hidden).all()
    np.testing.assert_array_equal(pixels_of("out/0.png") * visible, pixels_of("out/255.png") * visible)
    assert (pixels_of("out/0.png") != pixels_of("0.png")).any()
    np.testing.assert_array_equal(pixels_of("out/before_after/0.png")[:, -21:], pixels_of("out/0.png"))


def test_a_transparent_margin_is_as_none(run, cleared):
    padded = np.pad(np.dstack([RGB, ALPHA]), ((5, 0), (3, 9), (0, 0)))
    assert run(save("a.png", padded), save("blank.png", padded[:5])).exit_code == 0
    np.testing.assert_array_equal(pixels_of("out/a.png")[5:, 3:-9, :3], cleared(RGB))
    np.testing.assert_array_equal(pixels_of("out/blank.png"), padded[:5])


@pytest.mark.parametrize(("low", "high"), [(-0.45, 0.9), (-0.02, 0.8), (0.2, 1.3)])
def test_floats_on_another_scale_are_refused(low, high, cleared, weights):
    image = np.linspace(low, high, 48, dtype=np.float32).reshape(4, 4, 3)
    for wrong in (image, torch.from_numpy(image).permute(2, 0, 1)[None]):
        with pytest.raises(CasdyfError, match=rf"in \[0, 1\], not .* from {low} to {high}"):
            dehaze(load_network(weights), wrong)
    assert cleared(image.clip(-1e-6, 1 + 1e-6)).shape == image.shape


def test_the_output_may_be_one_files_name(run, cleared):
    cv2.imwrite("a.png", DEEP[..., ::-1])
    assert run("a.png", "-o", "out/clear.jpg", "--before-after").exit_code == 0
    assert run("a.png", "-o", "out/clear.TIF").exit_code == 0
    assert written() == {"clear.jpg", "clear.TIF", "before_after/clear.png"}
    with Image.open("out/clear.jpg") as result:
        assert result.format == "JPEG"
    np.testing.assert_array_equal(tifffile.imread("out/clear.TIF"), cleared(DEEP))
    assert "--overwrite" in run("a.png", "-o", "out/clear.jpg").stderr
    assert "can't hold its transparency" in run(save("b.png", np.dstack([RGB, ALPHA])), "-o", "b.jpg").stderr
    for arguments, message in {
        ("b.png", "-o", "c.jpg"): "there are 2 inputs",
        ("-o", "c.heic"): r"can be \.bmp",
        ("-o", "c.mp4"): r"can be \.bmp",
        ("-o", "c.jpg", "--png"): r"can be \.png\.$",
        ("-o", "a.png", "--overwrite"): "never overwritten",
    }.items():
        with pytest.raises(CasdyfError, match=message):
            run("a.png", *arguments)
    Path("old.jpg").mkdir()
    assert run("a.png", "-o", "old.jpg").exit_code == 0
    assert Path("old.jpg/a.png").is_file()


def test_the_command_compiles_only_once_there_has_been_enough_work(monkeypatch):
    hazy, asked = hazed(scene(0, 300, 280)), []
    monkeypatch.setattr("casdyf_basicsr.photo.dehazer._PIXELS_WORTH_NUMBA", 2 * 300 * 280)
    monkeypatch.setattr(twin, "has_twin", lambda network, real=twin.has_twin: asked.append(network) or real(network))
    assert (
        casdyf("dehaze", *(save(f"{name}.png", hazy) for name in "abc"), "-o", "out", "--device", "cpu").exit_code == 0
    )
    assert len(asked) == 1
    np.testing.assert_allclose(pixels_of("out/a.png"), pixels_of("out/c.png"), atol=1)
