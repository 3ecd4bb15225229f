"""Whether a video file is complete. FFmpeg itself plays as much of it as there is."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

import av

from ...utils.errors import CasdyfError

Log = list[tuple[int, str, str]]
_PEEK_BYTES = 2**17  # more than an Ogg page or an MPEG packet
_MPEG_END = rb"\0{0,64}(\0\0\x01\xb9[\0\xff]*)?"  # a Video CD's filler, and the end code with any padding
_ASF_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le


@contextmanager
def demuxer_log() -> Iterator[Log]:
    """Collects FFmpeg's warnings, which are its only word of an early end."""
    level, repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as log:
            yield log
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(repeats)


def check_complete(path: Path, demuxer: str, log: Log, missing_seconds: float) -> None:
    """Raises if the file ends in the middle of a packet, or before its stated end.

    `log` is from reading all of it. `missing_seconds` is how far its packets fell short of its stated duration.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_PEEK_BYTES)
        file.seek(max(size - _PEEK_BYTES, 0))
        tail = file.read()
    lines = [(level, text) for level, name, text in log if name == demuxer]
    if demuxer.startswith("matroska"):
        warned = any(level <= av.logging.ERROR for level, _ in lines)
    else:  # a transport stream also warns of a corrupt packet wherever two were joined
        warned = demuxer != "mpegts" and any(re.search("Packet corrupt|partial file", text) for _, text in lines)
    stated = _stated_size(head, demuxer)
    # A download may get its whole size at the start. Intact files may fall short or end in zeros, but not both.
    unfilled = stated and missing_seconds > 0.1 and tail.endswith(bytes(512))
    if warned or unfilled or size < stated or not _ends_with_a_packet(tail, demuxer):
        raise CasdyfError("it is cut off or damaged. Copy or download it again.")


def _ends_with_a_packet(tail: bytes, demuxer: str) -> bool:
    """Check the containers that state no size, and whose unfinished last packet FFmpeg drops without a warning."""
    match demuxer:
        case "mpegts":  # packets of a fixed size, with a sync byte 188 from their end, or 204 with error correction
            return any(tail[-back::-step][:3] == b"GGG" for back, step in ((188, 188), (188, 192), (204, 204)))
        case "mpeg":  # each packet has a start code and then its length
            starts = (found.start() for found in re.finditer(rb"\0\0\x01[\xbb-\xff]", tail))
            ends = (start + 6 + int.from_bytes(tail[start + 4 : start + 6]) for start in starts)
            return any(re.fullmatch(_MPEG_END, tail[end : end + 4096]) for end in ends if end <= len(tail))
        case "ogg":  # the last page has a flag, and lists its segments' lengths
            page = tail[tail.rfind(b"OggS\0") :].ljust(27)
            return bool(page[5] & 4) and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
    return True


def _stated_size(head: bytes, demuxer: str) -> float:
    """The file's size by its header, or 0 if it states none, as when it was recorded live."""
    if demuxer == "avi" and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    if demuxer == "flv" and (found := re.search(rb"\0\x08filesize\0(.{8})", head, re.DOTALL)):
        return struct.unpack(">d", found[1])[0]
    if demuxer == "asf" and len(fields := head.partition(_ASF_PROPERTIES)[2]) > 72 and not fields[72] & 1:
        return int.from_bytes(fields[24:32], "little")
    return 0
