"""Refusing the requests that other sites make through a visitor's browser."""

import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_FOREIGN_HOST = "The app does not answer to this name. Open the address that it printed, or start it with --host NAME."
_FOREIGN_ORIGIN = "The app takes requests only from its own page."


class Guard:
    """Passes on only requests for the app that listens on `host`, and none from another site's page."""

    def __init__(self, app: ASGIApp, host: str) -> None:
        self._app = app
        self._host = host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        answer = self._app if refusal is None else JSONResponse({"detail": refusal}, 403)
        await answer(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        address = headers.get("Host", "")
        if not is_own_address(address, self._host):
            return _FOREIGN_HOST
        if headers.get("Origin") not in (None, f"http://{address}", f"https://{address}"):
            return _FOREIGN_ORIGIN
        return None


def is_own_address(address: str, host: str) -> bool:
    """Tell whether a `Host` header names the app that listens on `host`. Any port will do, since it may be forwarded.

    A site can point a name of its own at this machine, and the browser then lets it read the answers (DNS rebinding).
    It can't do that with an IP address, so an app that is open to the network takes them all.
    """
    try:
        name = urlsplit(f"//{address}").hostname
    except ValueError:
        return False
    if name is None:
        return False
    if name == host.lower() or _is_loopback(name):
        return True
    if _is_loopback(host):
        return False
    machine = socket.gethostname().lower()
    return _is_ip_address(name) or name in (machine, f"{machine}.local")


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_ip_address(name) and ip_address(name).is_loopback)


def _is_ip_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
