"""Running a request's work in a thread, and stopping it once nobody waits for it."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from torch import Tensor
from torch.overrides import TorchFunctionMode

Result = TypeVar("Result")


class _Cancellable(TorchFunctionMode):
    """Stops any network between two of its operations. It applies only to the thread that enters it."""

    changes_no_values = True  # so that the accelerated layers and loops may still run
    cancelled = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.cancelled and args and isinstance(args[0], Tensor):  # other calls may be restoring a setting
            raise asyncio.CancelledError  # which `except Exception` lets through
        return function(*args, **(kwargs or {}))


async def while_connected(request: Request, work: Callable[[], Result]) -> Result:
    """Return `work()`. It is cancelled if the browser hangs up or the server stops."""
    mode = _Cancellable()

    def run() -> Result:
        with mode:
            return work()

    task = asyncio.create_task(asyncio.to_thread(run))
    try:
        while not task.done():
            if await request.is_disconnected():
                raise HTTPException(499)
            await asyncio.wait([task], timeout=0.1)
        return task.result()
    finally:
        mode.cancelled = True
        task.cancel()
