"""What can be set on CasDyFNet."""

from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from ...utils.checked import Checked, unknown
from ...utils.errors import CasdyfError
from ...utils.registries import lookup

Part = str | dict[str, Any]
_BUILT_IN = {
    "refiner": ("rmb", "rb", "rdb", "dlk"),
    "branching": ("dynamic", "conv", "split", "resolution"),
}


class Settings(Checked):
    """The defaults are the paper's network. Each part also takes a module of your own: its name, or a section."""

    width: int = Field(32, ge=8, le=256, multiple_of=8)
    """Channels at full size, a multiple of 8; twice as many at half size, four times at quarter size."""
    num_rmb: int = Field(2, ge=0, le=16)
    """Refining blocks on each branch."""
    refiner: Part = "rmb"
    """The kind of refining block: `rmb`, `rb`, `rdb` or `dlk` (the paper's Table VI), or your own."""
    branching: Part = "dynamic"
    """How features are cut into branches: `dynamic`, `conv`, `split` or `resolution` (Table VII), or your own."""
    local_fusion: bool | Part = True
    """Fuse each branch with its neighbours (Table IV), or with your own module."""
    global_fusion: bool | Part = True
    """Apply the parallel attention (Table IV), or your own module."""

    @field_validator("refiner", "branching", "local_fusion", "global_fusion", mode="wrap")
    @classmethod
    def _names_a_part(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        built_in = _BUILT_IN.get(info.field_name or "", ("true", "false"))
        if isinstance(value, str) and value.casefold() in ("true", "false") and "true" in built_in:
            return value.casefold() == "true"
        value = validate(value)
        if isinstance(value, bool) or value in built_in:
            return value
        name = value if isinstance(value, str) else value.get("type")
        try:
            lookup("ARCH", name, "")
        except CasdyfError:
            advice = "if it is your own, import the file that registers it, by custom_imports or --import"
            raise ValueError(f"{unknown('part', name, built_in)} ({advice})") from None
        return value
