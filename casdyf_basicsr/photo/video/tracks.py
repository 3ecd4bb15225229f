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
        self._out, self._stream = out, self._add_stream(out, source)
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
        self._last, packet.stream = packet.dts, self._stream
        self._out.mux(packet)

    def finish(self) -> None:
        pass


class Reencoded(Copied):
    """An audio stream of `out` that gets the samples of `source`, in a codec that its container can hold."""

    def _add_stream(self, out: OutputContainer, source: Any) -> Any:
        if source.type != "audio" or source.codec_context is None:
            raise ValueError("it is not audio that FFmpeg can decode")
        codec, self._decoder = _AUDIO_ENCODERS[out.format.name], source.codec_context
        stream: Any = out.add_stream(codec, self._decoder.sample_rate if codec == "flac" else 48000)
        encoder, layout = stream.codec_context, self._decoder.layout
        encoder.layout = layout if codec == "flac" and "channels" not in layout.name else f"{layout.nb_channels}c"
        encoder.bit_rate = _BITS_A_SECOND * layout.nb_channels
        if codec == "flac" and self._decoder.format.name.startswith("s32"):
            encoder.format = "s32"
        return stream

    def write(self, packet: av.Packet | None) -> None:
        with reading():
            frames = self._decoder.decode(packet)
        for frame in frames if packet is not None else [*frames, None]:
            for encoded in self._stream.encode(frame):
                super().write(encoded)

    def finish(self) -> None:
        self.write(None)


def add_tracks(out: OutputContainer, source: InputContainer, path: Path, only_audio: bool) -> dict[int, Copied]:
    """A writer for each stream that can be kept, by its index in `source`."""
    tracks, others = {}, () if only_audio else (*source.streams.subtitles, *source.streams.attachments)
    for stream in (*source.streams.audio, *others):
        if kind := next((kind for kind in (Copied, Reencoded) if _works(kind, path, stream.index, out)), None):
            tracks[stream.index] = kind(out, stream)
        else:  # such as an iPhone's spatial audio, which comes beside a plain track
            print(f"Warning: {path}: FFmpeg cannot convert {stream.type} track {stream.index}.", file=sys.stderr)
    return tracks


def _works(kind: type[Copied], path: Path, index: int, like: OutputContainer) -> bool:
    """Tries it on a few packets, since a muxer may refuse a stream as late as the file's end."""
    with suppress(ValueError, av.FFmpegError), open_container(path) as source:
        with av.open(io.BytesIO(), "w", like.format.name) as out:
            track = kind(out, source.streams[index])
            out.start_encoding()
            for packet in islice(packets_of(source, source.streams[index]), 8):
                track.write(packet)
            track.finish()
        return True
    return False
