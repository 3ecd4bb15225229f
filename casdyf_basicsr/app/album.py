"""The photos that each page has open."""

import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..images import read_photo
from ..photo import files
from ..utils.errors import CasdyfError
from .download import Download
from .preview import Preview

IDLE_SECONDS = 3600
MOST_ALBUMS = 100


@dataclass(eq=False)  # a later photo may get the name and the path of one that was closed
class Upload:
    name: str
    """What the page shows: `a.jpg`, or `2/a.jpg` for the second photo of that name."""
    path: Path
    size: int = 0
    transparent_heic: bool = False


class Album:
    """Keeps one page's photos in a new folder below `root`, until `close`."""

    def __init__(self, root: Path) -> None:
        self.uploads: dict[str, Upload] = {}
        self.downloads: dict[int, Download] = {}
        """The page numbers its downloads, since one that it cancelled may finish and must not pass for the next."""
        self.last_used = time.monotonic()
        self._root = root
        self._folder = Path(tempfile.mkdtemp(dir=root))
        self._shown: tuple[Upload, Preview] | None = None

    @contextmanager
    def receiving(self, name: str) -> Iterator[Upload]:
        """Yield an upload with a free path, and remove it if the block fails."""
        if Path(name).name != name or name in ("", "..") or "\0" in name:
            raise CasdyfError(f"{name!r} is not a file's name.")
        if Path(name).suffix.lower() in files.VIDEO_SUFFIXES:
            raise CasdyfError(f"{name} is a video. The app takes photos; `casdyf dehaze` takes both.")
        try:
            path = self._free_path(name)
            path.parent.mkdir(exist_ok=True)
            upload = Upload(without_folders(str(path), self._root), path)
            self.uploads[upload.name] = upload
            try:
                yield upload
            except BaseException:
                self.remove(upload)
                raise
        except OSError as error:
            raise CasdyfError(f"Cannot store {name}: {error.strerror}.") from error

    def _free_path(self, name: str) -> Path:
        """Photos of one name go to the folders 1, 2 and so on."""
        number = 1
        while (self._folder / str(number) / name).exists():
            number += 1
        return self._folder / str(number) / name

    def check(self, upload: Upload, shown: bool) -> None:
        """Refuse an upload that is no photo. If the page shows it, make its preview while it is decoded."""
        with files.reporting_memory(upload.path):
            photo = read_photo(upload.path)
            upload.transparent_heic = photo.format == "HEIC" and photo.alpha is not None
            if shown:
                self._shown = upload, Preview(photo)

    def remove(self, upload: Upload) -> None:
        del self.uploads[upload.name]
        with suppress(OSError):  # Windows keeps a file that is being read; it then goes with the folder
            upload.path.unlink()

    def before(self, upload: Upload) -> str:
        return self._preview(upload).before

    def after(self, upload: Upload, network: nn.Module, strength: float) -> str:
        with files.reporting_memory(upload.path):
            return self._preview(upload).after(network, strength)

    def _preview(self, upload: Upload) -> Preview:
        shown = self._shown  # another request's thread may replace it
        if shown is None or shown[0] is not upload:
            with files.reporting_memory(upload.path):
                shown = self._shown = upload, Preview(read_photo(upload.path))
        return shown[1]

    def new_download(self, number: int) -> Download:
        """Return the download of this number, and drop the earlier ones."""
        self.downloads = {other: download for other, download in self.downloads.items() if other > number}
        self.downloads[number] = Download(self._root)
        return self.downloads[number]

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class Albums:
    """The albums of all pages, each by a secret that only its page knows."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._albums: dict[str, Album] = {}

    def open(self) -> str:
        """Return a new album's secret. A page whose album has to make room sends its photos again."""
        self.close_idle()
        if len(self._albums) >= MOST_ALBUMS:
            self.close(min(self._albums, key=lambda secret: self._albums[secret].last_used))
        secret = secrets.token_urlsafe()
        self._albums[secret] = Album(self._root)
        return secret

    def use(self, secret: str) -> Album | None:
        album = self._albums.get(secret)
        if album is not None:
            album.last_used = time.monotonic()
        return album

    def size(self) -> int:
        """Return the bytes of all photos, including those that are still arriving."""
        return sum(upload.size for album in self._albums.values() for upload in album.uploads.values())

    def close(self, secret: str) -> None:
        if secret in self._albums:
            self._albums.pop(secret).close()

    def close_idle(self) -> None:
        """Close the albums of pages that may have gone without saying so."""
        for secret, album in list(self._albums.items()):
            if time.monotonic() - album.last_used > IDLE_SECONDS:
                self.close(secret)


def without_folders(text: str, root: Path) -> str:
    """Shorten each path below `root` to a name: `a.jpg`, or `2/a.jpg` for the second photo of that name."""
    sep = re.escape(os.sep)
    return re.sub(rf"{re.escape(str(root))}{sep}\w+{sep}(1{sep})?", "", text)
