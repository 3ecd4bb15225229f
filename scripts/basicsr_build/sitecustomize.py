"""Lets BasicSR's setup.py run on Python 3.13 and later. It is on PYTHONPATH for that one install.

Its `get_version` executes version.py and looks for the result in `locals()`, which no longer sees it (PEP 667).
"""

import builtins
import runpy
import sys
from typing import Any


def _locals() -> dict[str, Any]:
    caller = sys._getframe(1)
    if caller.f_code.co_name == "get_version" and "version_file" in caller.f_globals:
        return runpy.run_path(caller.f_globals["version_file"])
    return caller.f_locals if isinstance(caller.f_locals, dict) else dict(caller.f_locals)


if sys.version_info >= (3, 13):
    builtins.locals = _locals
