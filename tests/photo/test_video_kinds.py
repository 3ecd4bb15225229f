"""Videos as cameras, phones and editors write them: what each result keeps, and which files count as whole."""

import random
import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support import scene
from videos import (
    HAZY,
    audio_of,
    box,
    distance,
    edit_boxes,
    frames_of,
    panorama,
    remux,
    run,
    seam,
    seconds_of,
    write_video,
)

from casdyf_basicsr import dehaze, load_network

FRAMES = [scene(seed, 64, 96) for seed in range(12)]
SAMPLE_ENTRY = b"moov trak mdia minf stbl stsd "
AAC_PACKET = 1024 / 48000  # seconds
M2TS = {"mpegts_m2ts_mode": "1"}


def unchanged(*arguments):
    """Runs at strength 0, where a result should equal its source."""
    done = run(*arguments, "--strength", 0)
    assert (done.exit_code, "Warning" in done.stderr) == (0, False), done.stderr


def shown(path, frames=FRAMES):
    """Which of `frames` each of its frames shows."""
    pictures = [frame.to_ndarray(format="rgb24") for frame in frames_of(path)]
    return [np.argmin([distance(picture, frame) for frame in frames]) for picture in pictures]


@pytest.mark.parametrize("name", ["a.mov", "a.mp4"])
def test_a_phones_date_and_place_are_kept(name):
    tags = {
        "com.apple.quicktime.location.ISO6709": "+48.8584+002.2945+035.000/",
        "com.apple.quicktime.creationdate": "2020-02-02T02:02:02+0100",
    }
    taken = {"creation_time": "2020-02-02T01:02:02.000000Z"}
    unchanged(write_video(name, FRAMES[:2], tags=tags | taken, muxing={"movflags": "use_metadata_tags"}))
    with av.open(f"out/{name}") as result:
        assert tags.items() < result.metadata.items()
    source, result = (Path(path).read_bytes().partition(b"mvhd")[2][:8] for path in (name, f"out/{name}"))
    assert result == source != bytes(8)


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_stripping_leaves_the_picture_and_the_sound(name):
    Path("a.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nGPS 48.8584\n\n")
    chapter = {"id": 1, "start": 0, "end": 400, "time_base": Fraction(1, 1000), "metadata": {"title": "48.8584"}}
    write_video("b.mp4", FRAMES, turn=90, audio="aac")
    with av.open("b.mp4") as video, av.open("a.srt") as text, av.open("a.mkv", "w") as out:
        out.metadata["location"] = "+48.8584+002.2945/"
        out.set_chapters([chapter])
        sound = out.add_stream_from_template(video.streams.audio[0])
        sound.metadata.update(title="48.8584", language="fra")
        remux(out, video, text, attachment=b"48.8584", also={1: sound})
    unchanged("a.mkv", "--strip-metadata", "-o", f"out/{name}")
    with av.open(f"out/{name}") as result:
        assert [stream.type for stream in result.streams] == ["video", "audio"]
        assert (result.streams.audio[0].language, result.chapters()) == ("fra", [])
    assert b"48.8584" not in Path("out", name).read_bytes()
    assert [frame.rotation for frame in frames_of(f"out/{name}")] == [90] * 12


def hdr_levels(nits, transfer):
    """BT.2100's encoding of a grey, on a display of 1,000 nits."""
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    light = (nits / 1000) ** (1 / 1.2)
    return np.where(light < 1 / 12, np.sqrt(3 * light), 0.178833 * np.log((12 * light).clip(1) - 0.284669) + 0.559911)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_dehazed_as_the_same_picture_in_sdr_and_keeps_its_highlights(transfer):
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])

    def as_hdr(srgb):
        nits = 203 * ((srgb / 255 + 0.055) / 1.055) ** 2.4 @ to_bt2020.T
        nits[:8, :8] = 900  # a lamp
        return np.uint16(hdr_levels(nits, transfer) * 65535)

    def picture(path):
        return frames_of(path)[0].to_ndarray(format="rgb48le") / 257

    hazy = np.uint8(cv2.GaussianBlur(HAZY, (0, 0), 1) * 0.9)
    hazy[:8, :8] = 255
    options = {"x265-params": "log-level=none:bframes=0:lossless=1"}
    tags = {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    for name, srgb in {"a.mp4": hazy, "expected.mp4": dehaze(load_network("photo"), hazy)}.items():
        write_video(name, [as_hdr(srgb)], codec="libx265", options=options, **tags)
    assert run("a.mp4").exit_code == 0
    source, result, expected = map(picture, ("a.mp4", "out/a.mp4", "expected.mp4"))
    assert distance(result, expected) < min(3, distance(source, expected) / 4)
    assert distance(result[:6, :6], source[:6, :6]) < 4


def test_a_360_video_gets_no_seam():
    write_video("a.mp4", [panorama()] * 2)
    sphere = box(b"sv3d", box(b"svhd", bytes(5)), PROJECTION)
    edit_boxes("a.mp4", SAMPLE_ENTRY + b"avc1", lambda old: box(b"avc1", old[8:], sphere))
    assert run("a.mp4").exit_code == 0
    before, after = (seam(frames_of(path)[-1].to_ndarray(format="rgb24")) for path in ("a.mp4", "out/a.mp4"))
    assert after < 2.5 * before  # the codec leaves a faint one, which gains contrast as all detail does


def test_a_tag_in_another_encoding_does_no_harm():
    content = Path(write_video("a.avi", FRAMES[:2], codec="mpeg4")).read_bytes()
    Path("a.avi").write_bytes(content.replace("Zoë".encode(), "Zoë ".encode("latin-1")))
    unchanged("a.avi")
    assert b"'s walk" in Path("out/a.mkv").read_bytes()


PROJECTION = box(b"proj", box(b"prhd", bytes(4), (90 << 16).to_bytes(4), bytes(8)), box(b"equi", bytes(20)))
CROP = box(b"clap", struct.pack(">8I", 80, 1, 48, 1, 0, 1, 0, 1))
DISPLAY = box(b"mdcv", struct.pack(">8H2I", 13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450, 10**7, 1))
LIGHT = box(b"clli", struct.pack(">2H", 1000, 400))
DOLBY_VISION = box(b"dvvC", bytes([1, 0, 16, 37, 64]), bytes(19))


@pytest.mark.parametrize(
    ("codec", "entry", "pix_fmt"),
    [("libx264", b"avc1", "yuv420p"), ("libx265", b"hev1", "yuv420p10le"), ("mpeg4", b"mp4v", "yuv420p")],
)
def test_the_360_mapping_the_crop_and_hdr10_are_kept_and_dolby_vision_is_not_claimed(codec, entry, pix_fmt):
    added = [box(b"sv3d", box(b"svhd", bytes(5)), PROJECTION), CROP, DISPLAY, LIGHT]
    if codec == "libx265":
        added.append(DOLBY_VISION)
    write_video("a.mp4", FRAMES[:2], codec=codec, pix_fmt=pix_fmt)
    edit_boxes("a.mp4", SAMPLE_ENTRY + entry, lambda old: box(entry, old[8:], *added))
    unchanged("a.mp4", "-o", "b.mkv")  # by way of Matroska, which holds these in its own form
    unchanged("b.mkv", "-o", "out/a.mp4")
    result = Path("out/a.mp4").read_bytes()
    assert [part in result for part in (PROJECTION, DISPLAY, LIGHT, b"dvvC")] == [True, True, True, False]
    crop = struct.unpack_from(">4IiIiI", result.partition(b"clap")[2])
    assert [Fraction(*pair) for pair in zip(crop[::2], crop[1::2], strict=True)] == [80, 48, 0, 0]
    assert shown("out/a.mp4") == [0, 1]


def test_hdr10_in_the_bitstream_is_kept():
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    options = {"x265-params": f"log-level=none:bframes=0:{display}:max-cll=1000,400"}
    unchanged(write_video("a.ts", FRAMES[:4], codec="libx265", options=options, pix_fmt="yuv420p10le"))
    before, after = frames_of("a.ts")[0], frames_of("out/a.mkv")[0]
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(after.side_data[kind]) == bytes(before.side_data[kind])


def test_webm_keeps_its_shape():
    write_video("a.mp4", FRAMES[:2], sample_aspect_ratio=Fraction(4, 3))
    unchanged("a.mp4", "-o", "a.webm")
    write_video("b.webm", FRAMES[:2], codec="libvpx-vp9", color_primaries=1, color_trc=1)
    content = Path("b.webm").read_bytes()
    colours = b"\x55\xba\x81\x01\x55\xbb\x81\x01"
    start = content.index(b"\x55\xb0", content.index(b"V_VP9"))
    end = start + 3 + (content[start + 2] & 0x7F)
    assert colours[:4] in content[start:end]
    display_width = b"\x54\xb0" + bytes([0x80 + end - start - 7]) + (128).to_bytes(end - start - 7)
    Path("b.webm").write_bytes(content[:start] + display_width + b"\x54\xba\x81\x40" + content[end:])
    unchanged("b.webm")
    for name in ("a.webm", "b.webm", "out/b.webm"):
        with av.open(name) as file:
            picture = file.streams.video[0]
            assert picture.codec_context.width * (picture.sample_aspect_ratio or 1) == 128
            assert picture.codec_context.height == 64


@pytest.mark.parametrize(
    ("name", "codec", "audio", "muxing"),
    [
        ("a.wmv", "wmv2", "wmav2", None),
        ("a.avi", "mpeg4", "adpcm_ms", None),
        ("a.avi", "mpeg4", "adpcm_ima_wav", None),
        ("a.m2ts", "libx264", "pcm_bluray", M2TS),
        ("a.vob", "mpeg2video", "pcm_dvd", None),
    ],
)
def test_audio_that_cannot_be_copied_is_encoded_again(name, codec, audio, muxing):
    unchanged(write_video(name, FRAMES, codec=codec, audio=audio, muxing=muxing))
    np.testing.assert_allclose(audio_of("out/a.mkv"), audio_of(name), atol=1e-4)


def test_an_old_phones_amr_audio_is_kept():
    """PyAV has no AMR encoder, but any bytes decode."""
    noise = random.Random(0)
    Path("a.amr").write_bytes(b"#!AMR\n" + b"".join(b"\x3c" + noise.randbytes(31) for _ in range(24)))
    write_video("a.mp4", FRAMES)
    with av.open("a.mp4") as video, av.open("a.amr") as audio, av.open("a.3gp", "w") as out:
        remux(out, video, audio)
    unchanged("a.3gp")
    np.testing.assert_allclose(audio_of("out/a.mkv"), audio_of("a.3gp").clip(-1, 1), atol=1e-4)


def test_audio_that_a_muxer_refuses_only_at_the_end_is_kept():
    """Sony's cameras put QuickTime's PCM, without a channel layout, into MP4."""
    write_video("a.mov", FRAMES, audio="pcm_s16be")
    Path("a.mp4").write_bytes(Path("a.mov").read_bytes().replace(b"chan", b"free"))
    unchanged("a.mp4")
    source = audio_of("a.mp4")
    np.testing.assert_allclose(audio_of("out/a.mp4")[2000:20000], source[2000:20000], atol=0.05)


@pytest.mark.parametrize(("name", "muxing"), [("a.mts", M2TS), ("a.flv", None), ("a.mkv", None)])
def test_a_clock_that_starts_late_starts_at_zero(name, muxing):
    unchanged(write_video(name, FRAMES, audio="aac", muxing=muxing, start=3600))
    assert 0.48 <= seconds_of("out/a.mkv") < 0.48 + 3 * AAC_PACKET  # AAC adds silence at both ends
    with av.open("out/a.mkv") as result:
        assert all(abs(stream.start_time * stream.time_base) < 0.03 for stream in result.streams)


@pytest.mark.parametrize("second_start", [0, 3600])
@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg2video"), ("a.ts", "libx264")])
def test_joined_files_play_one_after_the_other(name, codec, second_start):
    parts = []
    for frames, start in ((FRAMES, 0), (FRAMES[::-1], second_start), (FRAMES, 0)):
        parts.append(Path(write_video(name, frames, codec=codec, audio="mp2", start=start)).read_bytes())
    samples = len(audio_of(name))
    Path(name).write_bytes(b"".join(parts))
    unchanged(name)
    assert shown("out/a.mkv") == [*range(12), *reversed(range(12)), *range(12)]
    assert np.diff([frame.time for frame in frames_of("out/a.mkv")]) == pytest.approx([0.04] * 35, abs=0.025)
    assert len(audio_of("out/a.mkv")) == 3 * samples
    assert seconds_of("out/a.mkv") == pytest.approx(3 * 0.48, abs=0.06)


def test_a_packet_lost_from_a_transport_stream_is_noticed():
    options = {"x265-params": "log-level=none:bframes=0:scenecut=0"}
    content = Path(write_video("a.ts", FRAMES * 3, codec="libx265", options=options)).read_bytes()
    inside_a_frame = [at for at in range(0, len(content), 188) if content[at + 1 : at + 3] == b"\1\0"]
    at = inside_a_frame[len(inside_a_frame) // 2]
    Path("a.ts").write_bytes(content[:at] + content[at + 188 :])
    assert "a.ts: it is damaged at frame" in run("a.ts").stderr


def test_joined_files_whose_tracks_differ_are_refused():
    parts = [Path(write_video("a.ts", FRAMES, muxing={"mpegts_start_pid": pid})).read_bytes() for pid in ("256", "500")]
    Path("a.ts").write_bytes(b"".join(parts))
    assert "a.ts: its picture goes on in another track" in run("a.ts").stderr


def test_subtitles_attachments_and_chapters_are_kept():
    Path("a.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nFog\n\n")
    chapter = {"id": 1, "start": 40, "end": 400, "time_base": Fraction(1, 1000), "metadata": {"title": "Pier"}}
    with av.open(write_video("a.mp4", FRAMES)) as video, av.open("a.srt") as text, av.open("a.mkv", "w") as out:
        out.set_chapters([chapter])
        remux(out, video, text, attachment=b"a font")
    unchanged("a.mkv")
    with av.open("a.mkv") as source, av.open("out/a.mkv") as result:
        assert result.chapters() == source.chapters() != []
        assert result.streams.attachments[0].data == b"a font"
        cue = next(result.demux(subtitles=0))
        assert (bytes(cue), cue.pts) == (b"Fog", 100)


def test_a_recording_may_start_between_key_frames():
    content = Path(write_video("a.ts", FRAMES * 2, codec="mpeg2video", gop_size=6, bit_rate=10**6)).read_bytes()
    Path("a.ts").write_bytes(content[188 * 8 :])
    unchanged("a.ts")
    assert shown("out/a.mkv")[-12:] == list(range(12))


def test_an_edit_list_of_two_segments_is_applied():
    write_video("a.mp4", FRAMES * 2, audio="aac", options={"bf": "0"}, muxing={"movie_timescale": "1000"})
    scales = iter([12800, 48000])

    def two_segments(_):  # 0.2 s from 0.08 s, and from 0.68 s
        scale = next(scales)
        return box(b"elst", struct.pack(">8I", 0, 2, 200, scale * 2 // 25, 1 << 16, 200, scale * 17 // 25, 1 << 16))

    edit_boxes("a.mp4", b"moov trak edts elst", two_segments)
    unchanged("a.mp4")
    assert shown("out/a.mp4") == [2, 3, 4, 5, 6, 5, 6, 7, 8, 9]
    assert seconds_of("out/a.mp4") == pytest.approx(0.4, abs=0.03)
    assert len(audio_of("out/a.mp4")) / 48000 == pytest.approx(0.4, abs=2 * AAC_PACKET)  # one for each segment


def test_odd_sides_get_one_more_pixel_and_a_format_that_phones_play():
    picture = HAZY[:65, :95]
    unchanged(write_video("a.mp4", [picture] * 2, pix_fmt="yuv444p"))
    result = frames_of("out/a.mp4")[0]
    assert (result.format.name, result.width, result.height) == ("yuv420p", 96, 66)
    assert distance(result.to_ndarray(format="rgb24"), np.pad(picture, ((0, 1), (0, 1), (0, 0)), "edge")) < 5


@pytest.mark.parametrize(("name", "codec"), [("a.m4v", "libx264"), ("a.webm", "libsvtav1")])
def test_ten_bits_stay_ten(name, codec):
    unchanged(write_video(name, FRAMES[:3], codec=codec, pix_fmt="yuv420p10le"))
    assert frames_of(f"out/{name}")[0].format.name == "yuv420p10le"
    assert shown(f"out/{name}") == [0, 1, 2]


def test_interlaced_video_is_still_marked_so():
    write_video("a.mts", [HAZY] * 4, muxing=M2TS, options={"flags": "+ildct", "crf": "12"})
    assert run("a.mts").exit_code == 0
    before, after = frames_of("a.mts")[-1], frames_of("out/a.mkv")[-1]
    assert before.interlaced_frame and after.interlaced_frame
    assert after.to_ndarray(format="rgb24").std() > 1.1 * before.to_ndarray(format="rgb24").std()


@pytest.mark.parametrize(
    ("name", "codec", "audio", "muxing"),
    [
        ("a.mp4", "libx264", "aac", {"movflags": "faststart"}),
        ("a.mp4", "libx264", "aac", {"movflags": "empty_moov"}),
        ("a.mkv", "libx264", "aac", None),
        ("a.webm", "libvpx", "libopus", {"live": "1"}),
        ("a.avi", "mpeg4", "mp2", None),
        ("a.flv", "libx264", "aac", None),
        ("a.wmv", "wmv2", "wmav2", None),
        ("a.mpg", "mpeg2video", "mp2", None),
        ("a.mts", "libx264", "ac3", M2TS),
        ("a.ts", "libx265", "aac", None),
        ("a.ogv", "libvpx", "libopus", None),
    ],
)
def test_a_file_cut_off_at_random_is_refused_unless_nothing_is_missing(name, codec, audio, muxing):
    whole = Path(write_video(name, FRAMES, codec=codec, audio=audio, muxing=muxing)).read_bytes()
    Path("in").mkdir()
    for size in [len(whole), *random.Random(0).sample(range(len(whole)), 20)]:
        Path(f"in/{size}{Path(name).suffix}").write_bytes(whole[:size])
    run("in", "--strength", 0)
    results = sorted(map(str, Path("out").iterdir()))
    assert any(Path(result).stem == str(len(whole)) for result in results)
    for result in results:
        assert len(frames_of(result)) == len(FRAMES), result
        assert len(audio_of(result)) >= 0.95 * len(audio_of(name)), result
