"""The page, and the requests that it makes."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Template
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from torch import nn

from ..archs.strength import MOST_STRENGTH
from ..inference import Dehazer
from ..utils.errors import CasdyfError
from .album import Album, without_folders
from .cancelling import while_connected
from .preview import SIDE

_HERE = Path(__file__).parent
EXAMPLES = {path.stem.title(): path for path in sorted((_HERE / "examples").glob("*.jpg"))}
MOST_BYTES = 4 * 10**9
IDLE_SECONDS = 3600
_TOO_MUCH = f"The app takes {MOST_BYTES // 10**9} GB at a time. Use casdyf dehaze for more."
_GONE = "The app no longer has this page's photos. Drop them in again."


class Choices(BaseModel):
    photos: list[str]
    weights: str
    strength: float
    png: bool = False
    strip_metadata: bool = False


def application(networks: Mapping[str, nn.Module], root: Path) -> FastAPI:
    """Return the app, which offers `networks` with the first one chosen, and keeps its files below `root`."""
    app = FastAPI(openapi_url=None)
    albums: dict[str, Album] = {}  # by a secret that only its page knows
    for folder in ("static", "examples"):
        app.mount(f"/{folder}", StaticFiles(directory=_HERE / folder))

    # Every request below needs the header `Album`, which a browser doesn't let another site send.
    async def find_album(album: Annotated[str, Header()]) -> Album:
        if album not in albums:
            raise HTTPException(410, _GONE)
        albums[album].used = time.monotonic()
        return albums[album]

    its_album = Depends(find_album)

    def chosen(album: Album, choices: Choices) -> tuple[list[Path], nn.Module]:
        if not choices.photos or not album.photos.keys() >= set(choices.photos):
            raise HTTPException(410, _GONE)
        if choices.weights not in networks:
            raise CasdyfError(f"The app no longer offers the weights {choices.weights}. Reload the page.")
        return [album.photos[name] for name in choices.photos], networks[choices.weights]

    @app.exception_handler(CasdyfError)
    async def refuse(_: Request, error: CasdyfError) -> JSONResponse:
        return JSONResponse({"detail": without_folders(str(error), root)}, 400)

    @app.get("/")
    async def page() -> HTMLResponse:
        limits = {"most_strength": MOST_STRENGTH, "most_bytes": MOST_BYTES, "too_much": _TOO_MUCH, "side": SIDE}
        template = Template((_HERE / "static/page.html.jinja").read_text("utf-8"), autoescape=True)
        return HTMLResponse(template.render(weights=networks, examples=EXAMPLES, **limits))

    @app.post("/close")
    async def close(album: Annotated[str, Header()]) -> None:
        """Close this album, and the idle ones, since a page may go without saying so."""
        for key in [key for key in albums if key == album or time.monotonic() - albums[key].used > IDLE_SECONDS]:
            albums.pop(key).close()

    @app.post("/open")
    async def replace(album: Annotated[str, Header()]) -> str:
        await close(album)
        albums[key := secrets.token_urlsafe()] = Album(root)
        return key

    @app.post("/add")
    async def add(request: Request, name: str, album: Album = its_album) -> str | None:
        with suppress(ClientDisconnect):
            with album.receiving(name) as path, path.open("wb") as file:
                async for chunk in request.stream():
                    album.size += len(chunk)
                    if album.size > MOST_BYTES:
                        raise CasdyfError(f"{name}: {_TOO_MUCH}")
                    file.write(chunk)
            return await while_connected(request, lambda: album.add(path))
        return None

    @app.post("/preview")
    async def preview(request: Request, choices: Choices, album: Album = its_album) -> tuple[str, str]:
        paths, network = chosen(album, choices)
        return await while_connected(request, lambda: album.preview(paths[0], network, choices.strength))

    @app.post("/download")
    async def download(request: Request, choices: Choices, album: Album = its_album) -> dict[str, Any]:
        paths, network = chosen(album, choices)

        def work() -> tuple[str | None, list[str]]:
            dehazer = Dehazer(network, choices.strength, for_files=True)
            return album.download(paths, dehazer, choices.png, choices.strip_metadata)

        name, errors = await while_connected(request, work)
        return {"name": name, "errors": [without_folders(error, root) for error in errors]}

    @app.post("/progress")
    async def progress(album: Album = its_album) -> int:
        return album.dehazed

    @app.post("/result")
    async def result(album: Album = its_album) -> StreamingResponse:
        file, album.result = album.result, None
        if file is None:
            raise HTTPException(404, "There is no result to download.")
        # With its length, the browser notices a file that was cut short.
        length = {"Content-Length": str(file.tell())}
        return StreamingResponse(_chunks(file), headers=length, media_type="application/octet-stream")

    return app


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(2**20):
            yield chunk
