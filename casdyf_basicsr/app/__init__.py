"""A page in the browser that shows a result before it is kept. It needs the `app` extra."""

from ..utils.errors import require_extra

require_extra("The app", "app", "fastapi", "uvicorn")

from .server import RunningApp, launch  # noqa: E402

__all__ = ["RunningApp", "launch"]
