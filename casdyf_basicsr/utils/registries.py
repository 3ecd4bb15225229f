"""Looking names up in BasicSR's registries."""

from collections.abc import Mapping
from typing import Any, Literal

from .checked import unknown
from .errors import CasdyfError

Kind = Literal["ARCH", "LOSS", "DATASET", "METRIC", "MODEL"]


def lookup(kind: Kind, name: object, at: str) -> Any:
    from basicsr.utils import registry  # slow, and CasDyF-Net alone doesn't need it

    registered = dict(iter(getattr(registry, f"{kind}_REGISTRY")))
    # BasicSR adds the suffix to names that its own plugins register too.
    registered = {key.removesuffix("_basicsr"): value for key, value in registered.items()} | registered
    if not isinstance(name, str) or name not in registered:
        raise CasdyfError(f"{at}: {unknown('type', name, registered)} (your own classes need custom_imports)")
    return registered[name]


def arguments_of(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in ("type", "better")}
