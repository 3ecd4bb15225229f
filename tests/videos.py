"""Small video files, written and read back with PyAV."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import skimage.data
from support import casdyf, hazed

from casdyf_basicsr.images import shrink

CLEAR = shrink(skimage.data.stereo_motorcycle()[0], 160)[:96, :128]
HAZY = hazed(CLEAR, 0.5)
RATE = 48000
ENCODING = {"libx264": {"crf": "12"}, "libx265": {"x265-params": "log-level=none:bframes=0"}}


def write_video(
    path,
    frames,
    times=None,
    codec="libx264",
    audio=None,
    turn=0,
    muxing=None,
    options=None,
    tags=(),
    start=0,
    **settings,
):
    """`times` are in milliseconds, and `start` in seconds. `audio` is a codec, and gets a tone as long as the video."""
    with av.open(path, "w", container_options=muxing or {}) as file:
        file.metadata.update({"title": "Zoë's walk", **dict(tags)})
        stream = file.add_stream(codec, 25, options=options or ENCODING.get(codec, {}))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.time_base = Fraction(1, 1000 if times else 25)
        for name, value in settings.items():
            setattr(encoder, name, value)
        if turn:
            stream.set_display_rotation(turn)
        track = audio and file.add_stream(audio, RATE, layout="stereo", bit_rate=64000)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgb24" if pixels.itemsize == 1 else "rgb48le"
            )
            frame.pts, frame.time_base = times[number] if times else 25 * start + number, encoder.time_base
            frame.colorspace = encoder.colorspace
            file.mux(stream.encode(frame.reformat(format=encoder.pix_fmt, dst_color_range=encoder.color_range)))
        file.mux(stream.encode())
        if track:
            wave = np.sin(np.arange(RATE * len(frames) // 25, dtype=np.float32) / 9) / 2
            tone = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
            tone.sample_rate, tone.pts, tone.time_base = RATE, RATE * start, Fraction(1, RATE)
            file.mux([*track.encode(tone), *track.encode()])
    return path


def remux(out, *sources, attachment=None, also=None):
    """Copies each source's first stream. `also` has the copies of further streams, by their indices."""
    copies = [out.add_stream_from_template(source.streams[0], opaque=True) for source in sources]
    if attachment:
        out.add_attachment("font.ttf", "font/ttf", attachment)
    for source, copy in zip(sources, copies, strict=True):
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = (also or {}).get(packet.stream.index, copy)
            out.mux(packet)


def frames_of(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def audio_of(path):
    """Its first channel's samples from -1 to 1, at their own rate."""
    with av.open(path) as file:
        to_floats = av.AudioResampler("fltp")
        return np.hstack([part.to_ndarray()[0] for frame in file.decode(audio=0) for part in to_floats.resample(frame)])


def seconds_of(path):
    with av.open(path) as file:
        return file.duration / av.time_base


def box(kind, *parts):
    """A box of an MP4 file."""
    return (8 + sum(map(len, parts))).to_bytes(4) + kind + b"".join(parts)


def edit_boxes(path, route, edit):
    """Passes each box that `route` leads to through `edit`, and corrects the sizes of those around it."""

    def edited(content, route):
        result = b""
        while content:
            size, kind = int.from_bytes(content[:4]), content[4:8]
            whole, content = content[:size], content[size:]
            if kind == route[0]:
                start = 16 if kind == b"stsd" else 8
                whole = box(kind, whole[8:start], edited(whole[start:], route[1:])) if route[1:] else edit(whole)
            result += whole
        return result

    Path(path).write_bytes(edited(Path(path).read_bytes(), route.split()))


def distance(first, second):
    return np.abs(first.astype(float) - second).mean()


def panorama():
    """A picture whose ends meet, with thick haze on one side of that line and thin haze on the other."""
    clear = cv2.GaussianBlur(np.hstack([CLEAR, CLEAR[:, ::-1]]), (0, 0), 1.5)
    return hazed(clear, 0.55 + 0.4 * np.sin(np.linspace(0, 2 * np.pi, clear.shape[1], endpoint=False))[:, None])


def seam(picture):
    """The difference between the first and last columns, in grey levels."""
    return distance(picture[:, 0], picture[:, -1])


def run(*arguments):
    """`casdyf dehaze` on the CPU. It writes to `out`, unless the arguments have an `-o` of their own."""
    out = [] if "-o" in arguments else ["-o", "out"]
    return casdyf("dehaze", *out, "--device", "cpu", *arguments)
