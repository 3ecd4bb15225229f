"""`casdyf dehaze` on real video files, written and read back with FFmpeg."""

import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support import CASDYF, cut_off, save, scene
from videos import HAZY, audio_of, distance, frames_of, run, write_video

from casdyf_basicsr import dehaze, load_network

TIMES = [0, 40, 80, 200, 240, 400]  # milliseconds, as uneven as a phone's


@pytest.fixture(scope="module")
def network():
    return load_network("photo")


@pytest.mark.parametrize(
    ("name", "codec", "audio", "turn"),
    [
        ("a.mp4", "libx264", "aac", -90),
        ("a.MOV", "libx264", "pcm_s16le", 180),
        ("a.mkv", "libx264", "flac", 90),
        ("a.webm", "libvpx-vp9", "libopus", 0),
    ],
)
def test_timing_rotation_and_audio_are_kept(name, codec, audio, turn, network):
    write_video(name, [np.rot90(HAZY, -turn // 90)] * len(TIMES), TIMES, codec, audio, turn)
    assert run(name).exit_code == 0
    before, after = frames_of(name), frames_of(f"out/{name}")
    assert [frame.time for frame in after] == pytest.approx([frame.time for frame in before], abs=1e-3)
    assert after[0].rotation % 360 == turn % 360
    np.testing.assert_array_equal(audio_of(f"out/{name}"), audio_of(name))
    with av.open(name) as source, av.open(f"out/{name}") as result:
        assert result.duration == pytest.approx(source.duration, abs=10_000)
        assert result.metadata["title"] == "Zoë's walk"
    source, result = (np.rot90(frames[-1].to_ndarray(format="rgb24"), turn // 90) for frames in (before, after))
    assert distance(result, dehaze(network, source)) < distance(result, source) / 3


@pytest.mark.parametrize(
    "settings",
    [
        {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1},
        {"colorspace": 6, "color_range": 2, "sample_aspect_ratio": Fraction(4, 3)},
        {"codec": "libx265", "pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 18},
    ],
    ids=["HD", "full range", "HDR"],
)
def test_at_no_strength_colours_and_their_tags_survive(settings):
    smooth = scene(0, 64, 96) // 2 + np.uint8([100, 60, 20])
    done = run(write_video("a.mp4", [smooth] * 2, **settings), "--strength", 0)
    assert done.exit_code == 0, done.stderr
    before, after = frames_of("a.mp4")[0], frames_of("out/a.mp4")[0]
    assert after.format.name == before.format.name
    with av.open("out/a.mp4") as result:
        for name in settings.keys() - {"codec"}:
            assert getattr(result.streams.video[0].codec_context, name) == settings[name]
    error = (after.to_ndarray(format="yuv444p16le").astype(float) - before.to_ndarray(format="yuv444p16le")) / 256
    assert np.abs(error.mean((0, 1))).max() < 0.5
    assert np.abs(error).mean() < 2


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.avi", "libx264"), ("a.mpg", "mpeg2video"), ("a.ts", "libx264")]
)
def test_older_containers_become_matroska(name, codec):
    write_video(name, [np.roll(HAZY, shift, 1) for shift in range(6)], codec=codec, audio="mp2")
    assert run(name, "-w", "dcp").exit_code == 0
    assert np.diff([frame.time for frame in frames_of("out/a.mkv")]) == pytest.approx([0.04] * 5)
    np.testing.assert_array_equal(audio_of("out/a.mkv"), audio_of(name))


def test_broken_videos_are_reported_and_leave_nothing_behind():
    Path("in").mkdir()
    frames = [scene(seed, 64, 96) for seed in range(8)]
    for name in ("end.mp4", "start.mp4", "cut.mkv", "cut.avi"):
        cut_off(write_video(f"in/{name}", frames, muxing={"movflags": "faststart"} if name == "start.mp4" else None))
    for name in ("zeros.mp4", "zeros.mkv", "zeros.ts"):  # as a download that was given its whole size at the start
        muxing = {"movflags": "faststart"} if name == "zeros.mp4" else None
        whole = Path(write_video(f"in/{name}", frames, muxing=muxing)).read_bytes()
        Path("in", name).write_bytes(whole[: len(whole) * 2 // 3].ljust(len(whole), b"\0"))
    for name, codec in (("zeros.avi", "mjpeg"), ("zeros.wmv", "wmv2"), ("zeros.flv", "flv")):
        settings = {"pix_fmt": "yuvj420p"} if codec == "mjpeg" else {}
        whole = Path(write_video(f"in/{name}", frames * 3, codec=codec, **settings)).read_bytes()
        Path("in", name).write_bytes(whole[: len(whole) * 2 // 3].ljust(len(whole), b"\0"))
    Path("in/empty.mov").touch()
    Path("in/list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    bad = [path.name for path in Path("in").iterdir()]
    write_video("in/whole.mp4", frames[:2])
    save("in/photo.png", HAZY)

    result = run("in", "absent.mp4")
    assert (result.exit_code, {path.name for path in Path("out").iterdir()}) == (1, {"whole.mp4", "photo.png"})
    assert all(f"{name}: it is cut off" in result.stderr for name in bad), result.stderr
    assert "absent.mp4: it cannot be read" in result.stderr


def test_the_result_may_be_named_and_an_unknown_suffix_is_judged_by_its_content():
    Path(write_video("a.mp4", [HAZY] * 3, audio="aac")).rename("a.insv")
    assert run("a.insv", save("b.dat", HAZY, format="PNG")).exit_code == 0
    assert {path.name for path in Path("out").iterdir()} == {"a.mkv", "b.dat"}
    assert run("a.insv", "-o", "clear.webm").exit_code == 0
    assert len(frames_of("clear.webm")) == 3
    assert len(audio_of("clear.webm")) >= 3 * 48000 / 25


@pytest.mark.slow
def test_without_pyav_photos_work_and_a_video_says_what_to_install():
    program = "import sys; sys.modules['av'] = None; from casdyf_basicsr.cli import main; main()"
    arguments = ["dehaze", write_video("a.mp4", [HAZY]), save("b.png", HAZY), "-o", "out"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert 'a.mp4: video needs its extra: run pip install ".[video]"' in done.stderr
    assert (done.returncode, [path.name for path in Path("out").iterdir()]) == (1, ["b.png"])


@pytest.mark.slow
def test_sigterm_leaves_no_partial_result():
    write_video("a.mp4", [HAZY[:32, :32]] * 3000, audio="aac")
    with subprocess.Popen([*CASDYF, "dehaze", "a.mp4", "-o", "out", "--device", "cpu"]) as process:
        while process.poll() is None and not list(Path("out").glob(".partial-*")):
            time.sleep(0.02)
        process.terminate()
    assert (process.returncode, list(Path("out").iterdir())) == (128 + signal.SIGTERM, [])
