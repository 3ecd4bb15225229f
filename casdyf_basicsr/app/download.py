"""The full-size results of some photos, as one file."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from ..photo import files
from ..photo.dehazer import Dehazer
from ..utils.errors import Faults

ARCHIVE = "dehazed.zip"


class Download:
    """What `casdyf dehaze` writes, zipped if there are several photos. It is made below `root`."""

    def __init__(self, root: Path) -> None:
        self.dehazed = 0
        self.faults = Faults()
        self.name: str | None = None
        self.file: IO[bytes] | None = None
        """The whole result, if any photo gave one. It has no name on disk, and goes when it is closed."""
        self._root = root

    def make(self, paths: Sequence[Path], as_png: Collection[Path], dehazer: Dehazer, strip_metadata: bool) -> None:
        with tempfile.TemporaryDirectory(dir=self._root) as scratch:
            out = Path(scratch, "1")  # as in an album, so that messages are shortened alike
            usual, _ = files.plan(paths, out, strip_metadata=strip_metadata)
            lossless, _ = files.plan(paths, out, png=True, strip_metadata=strip_metadata)
            jobs = [png if job.source in as_png else job for job, png in zip(usual, lossless, strict=True)]
            for job in jobs:
                with self.faults.noted():
                    files.run(job, dehazer)
                self.dehazed += 1
            results = [job.result for job in jobs if job.result.exists()]
            if not results:
                return
            file = tempfile.TemporaryFile(dir=self._root)  # noqa: SIM115  (`chunks` closes it)
            if len(jobs) == 1:
                file.write(results[0].read_bytes())
                self.name = results[0].name
            else:
                with ZipFile(file, "w") as archive:
                    for result in results:
                        archive.write(result, result.relative_to(out))
                self.name = ARCHIVE
            self.file = file


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the file from its start, and close it."""
    with file:
        file.seek(0)
        while chunk := file.read(2**20):
            yield chunk
