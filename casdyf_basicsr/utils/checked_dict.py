"""BasicSR hands options around as dicts, and we as typed objects. This is where the two meet."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

Settings = TypeVar("Settings", bound=BaseModel)
_ADDED_BY_THE_PIPELINE = ("root_path", "auto_resume", "code_may_differ")


class CheckedDict(dict[str, Any]):
    """Options as BasicSR wants them, which remember the typed object that they were made from."""

    def __init__(self, values: Mapping[str, Any], checked: BaseModel) -> None:
        super().__init__(values)
        self.remember(checked)

    def remember(self, checked: BaseModel) -> None:
        self.checked = checked
        self.as_checked = copy.deepcopy(_options_in(self))

    def __reduce__(self) -> Any:
        """A copy or a pickle is a plain dict, as users' code expects."""
        return dict, (dict(self),)


def _options_in(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in _ADDED_BY_THE_PIPELINE}


def typed(values: Mapping[str, Any], check: Callable[[Mapping[str, Any]], Settings]) -> Settings:
    """Return the typed options behind `values`.

    They are checked only if nobody has done so, or if code has edited the dict since, as a subclass or a script may.
    """
    if not isinstance(values, CheckedDict):
        return check(values)
    if _options_in(values) != values.as_checked:
        values.remember(check(values))
    checked: Any = values.checked
    return checked
