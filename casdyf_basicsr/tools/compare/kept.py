"""What a comparison keeps as it goes, so that a later one need not repeat the work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...utils.errors import CasdyfError
from ...utils.files import PARTIAL_PREFIX, refuse_to_replace, write_atomically
from ...utils.hashing import digest

FOLDER = "kept"


@dataclass(frozen=True)
class Record:
    """Arrays by name, in one safetensors file. One more array is named after the key under which they are valid."""

    path: Path
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path, key: str) -> "Record":
        """Return the record at `path`, or an empty one if that has another key, or is missing or damaged."""
        with suppress(OSError, safetensors.SafetensorError):
            arrays = safetensors.numpy.load(path.read_bytes())
            if key in arrays:
                return cls(path, arrays)
        return cls(path, {key: np.zeros(1)})

    def save(self) -> None:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        write_atomically(self.path, safetensors.numpy.save(arrays))


class Kept:
    """The records in an output folder.

    `command` is a digest of the settings of the comparison that now uses it. `software` is one of the scoring code.
    """

    def __init__(self, out: Path, command: str, software: str) -> None:
        self._out = out
        self._command = command.encode()
        self._unfinished = out / FOLDER / "unfinished"
        self._software = software

    def record(self, kind: str, subject: Sequence[object], conditions: Sequence[object]) -> Record:
        """Return the record of `subject`, which is empty unless it was made under these conditions, by this software.

        A subject has one file, so the folder doesn't grow when weights or images change.
        """
        return Record.read(self._out / FOLDER / kind / digest(*subject), digest(self._software, *conditions))

    def cached(self, conditions: Sequence[object], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Keep a metric's slow step, such as a detector's, under nothing but what the metric says it depends on."""
        key = digest(*conditions)
        record = Record.read(self._out / FOLDER / "steps" / key, key)
        if "value" not in record.arrays:
            record.arrays["value"] = compute()
            record.save()
        return record.arrays["value"]

    def refuse_to_replace(self, files: Sequence[str], overwrite: bool) -> None:
        """Protect the files of another comparison. Those that this one wrote before an interruption may go."""
        try:
            refuse_to_replace([self._out / name for name in files], overwrite or self._was_interrupted())
        except CasdyfError as error:
            raise CasdyfError(f"{error} Scores that were kept there, and still hold, are then used again.") from error

    @contextmanager
    def in_progress(self) -> Iterator[None]:
        """Mark the comparison as unfinished, until the block succeeds."""
        if self._was_interrupted():
            for folder in (self._out, self._unfinished.parent, *self._unfinished.parent.glob("*/")):
                for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
                    partial.unlink(missing_ok=True)
        write_atomically(self._unfinished, self._command)
        yield
        self._unfinished.unlink(missing_ok=True)

    def _was_interrupted(self) -> bool:
        return self._unfinished.is_file() and self._unfinished.read_bytes() == self._command
