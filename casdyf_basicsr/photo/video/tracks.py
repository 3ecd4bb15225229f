"""A video's audio, subtitles and attachments. Each is copied if the result's container can hold it."""

import io
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from .reading import open_container, packets_of, reading, tags_of

_AUDIO_ENCODERS = {"matroska": "flac", "webm": "libopus", "mov": "aac", "mp4": "aac"}
_BITS_A_SECOND = 96_000  # for each channel


class Copied:
    """A stream of `out` that gets the packets of `source` unchanged."""

    def __init__(self, out: OutputContainer, source: Any) -> None:
        self._out = out
        self._stream = self._add_stream(out, source)
        self._last: int | None = None
        self._stream.metadata.update(tags_of(source))
        self._stream.disposition = source.disposition

    def _add_stream(self, out: OutputContainer, source: Any) -> Any:
        return out.add_stream_from_template(source)

    def write(self, packet: av.Packet) -> None:
        if packet.dts is None or (packet.is_discard and packet.dts >= 0):  # what an edit list cuts out
            return
        if self._stream.type == "audio" and self._last is not None and packet.dts <= self._last:  # segments overlap
            return
        self._last = packet.dts
        packet.stream = self._stream
        self._out.mux(packet)

    def finish(self) -> None:
        pass


class Reencoded(Copied):
    """An audio stream of `out` that gets the samples of `source`, in a codec that its container can hold."""

    def _add_stream(self, out: OutputContainer, source: Any) -> Any:
        if source.type != "audio" or source.codec_context is None:
            raise ValueError("it is not audio that FFmpeg can decode")
        codec = _AUDIO_ENCODERS[out.format.name]
        self._decoder = source.codec_context
        stream: Any = out.add_stream(codec, self._decoder.sample_rate if codec == "flac" else 48000)
        encoder = stream.codec_context
        layout = self._decoder.layout
        encoder.layout = layout if codec == "flac" and "channels" not in layout.name else f"{layout.nb_channels}c"
        encoder.bit_rate = _BITS_A_SECOND * layout.nb_channels
        if codec == "flac" and self._decoder.format.name.startswith("s32"):
            encoder.format = "s32"
        return stream

    def write(self, packet: av.Packet | None) -> None:
        with reading():
            frames = self._decoder.decode(packet)
        if packet is None:
            frames = [*frames, None]  # flushes the encoder too
        for frame in frames:
            for encoded in self._stream.encode(frame):
                super().write(encoded)

    def finish(self) -> None:
        self.write(None)


def add_tracks(out: OutputContainer, source: InputContainer, path: Path, only_audio: bool) -> dict[int, Copied]:
    """A writer for each stream that can be kept, by its index in `source`."""
    streams: list[Any] = [*source.streams.audio]
    if not only_audio:
        streams += [*source.streams.subtitles, *source.streams.attachments]
    tracks = {}
    for stream in streams:
        if _works(Copied, path, stream.index, out):
            tracks[stream.index] = Copied(out, stream)
        elif _works(Reencoded, path, stream.index, out):
            tracks[stream.index] = Reencoded(out, stream)
        else:  # such as an iPhone's spatial audio, which comes beside a plain track
            print(f"Warning: {path}: FFmpeg cannot convert {stream.type} track {stream.index}.", file=sys.stderr)
    return tracks


def _works(kind: type[Copied], path: Path, index: int, like: OutputContainer) -> bool:
    """Try `kind` on a few packets of the stream, since a muxer may refuse a stream as late as the file's end."""
    with suppress(ValueError, av.FFmpegError), open_container(path) as source:
        with av.open(io.BytesIO(), "w", like.format.name) as out:
            track = kind(out, source.streams[index])
            out.start_encoding()
            for packet in islice(packets_of(source, source.streams[index]), 8):
                track.write(packet)
            track.finish()
        return True
    return False
