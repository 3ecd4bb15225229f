"""The error that users can act on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import TracebackType


class CasdyfError(Exception):
    """Bad input or a failed run. The message names the file or key, and is printed alone."""


class FaultsError(CasdyfError):
    """Several errors, reported together so that one round of edits fixes them."""

    def __init__(self, faults: list[str], source: str = "") -> None:
        super().__init__(faults, source)
        self.faults = faults
        self.source = source

    def __str__(self) -> str:
        text = self.faults[0] if len(self.faults) == 1 else "\n  ".join([f"{len(self.faults)} faults:", *self.faults])
        return f"{self.source}: {text}" if self.source else text


class Faults:
    """Collects errors: each check runs under `with faults.noted():`, and `raise_any` reports them all."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, *faults: str) -> None:
        for fault in faults:
            if fault not in self.found:
                self.found.append(fault)

    @contextmanager
    def noted(self, at: str = "") -> Iterator[None]:
        """Catch a CasdyfError and add it, with `at` before its message."""
        try:
            yield
        except CasdyfError as error:
            faults = error.faults if isinstance(error, FaultsError) else [str(error)]
            self.add(*(f"{at}: {fault}" if at else fault for fault in faults))

    def raise_any(self, source: str = "") -> None:
        """Raise the collected errors, if any. `source` is the file that they are in."""
        if self.found:
            raise FaultsError(self.found, source)


def one_line(error: BaseException) -> str:
    """Return a library's error message, short enough to quote inside one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def require_extra(feature: str, extra: str, *packages: str) -> None:
    """Raise, with the command that installs `extra`, unless its `packages` are there."""
    if not all(map(find_spec, packages)):
        raise CasdyfError(f'{feature} needs its extra: run pip install ".[{extra}]" in the project\'s folder.')


def report(error: CasdyfError) -> None:
    print(f"Error: {error}", file=sys.stderr)


def report_without_traceback() -> None:
    """Print an uncaught CasdyfError as one line. This is for BasicSR's scripts, whose `main` is not ours."""
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, CasdyfError):
            report(error)
        else:
            earlier(kind, error, traceback)

    sys.excepthook = hook
