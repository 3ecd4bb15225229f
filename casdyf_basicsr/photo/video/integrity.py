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
    level = av.logging.get_level()
    repeats = av.logging.get_skip_repeated()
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
        case "mpegts":
            return _ends_with_a_transport_packet(tail)
        case "mpeg":
            return _ends_with_a_program_packet(tail)
        case "ogg":
            return _ends_with_the_last_page(tail)
    return True


def _ends_with_a_transport_packet(tail: bytes) -> bool:
    """Look for the sync byte, "G", in each of the last three packets."""
    # Each size of packet, with how far before its end that byte lies: plain, with a time, and with error correction.
    sync_from_end = {188: 188, 192: 188, 204: 204}
    return any(tail[-back::-size][:3] == b"GGG" for size, back in sync_from_end.items())


def _ends_with_a_program_packet(tail: bytes) -> bool:
    """Each packet has a start code of 4 bytes, and then its length in 2."""
    for found in re.finditer(rb"\0\0\x01[\xbb-\xff]", tail):
        start = found.start()
        end = start + 6 + int.from_bytes(tail[start + 4 : start + 6])
        if end <= len(tail) and re.fullmatch(_MPEG_END, tail[end : end + 4096]):
            return True
    return False


def _ends_with_the_last_page(tail: bytes) -> bool:
    """An Ogg page has a header of 27 bytes, then the length of each of its segments, and then the segments."""
    page = tail[tail.rfind(b"OggS\0") :].ljust(27)
    is_last = bool(page[5] & 4)
    segments = page[26]
    return is_last and len(page) >= 27 + segments + sum(page[27 : 27 + segments])


def _stated_size(head: bytes, demuxer: str) -> float:
    """The file's size by its header, or 0 if it states none, as when it was recorded live."""
    if demuxer == "avi" and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    if demuxer == "flv" and (found := re.search(rb"\0\x08filesize\0(.{8})", head, re.DOTALL)):
        return struct.unpack(">d", found[1])[0]
    if demuxer == "asf":
        fields = head.partition(_ASF_PROPERTIES)[2]
        if len(fields) > 72 and not fields[72] & 1:  # that bit marks a broadcast
            return int.from_bytes(fields[24:32], "little")
    return 0
