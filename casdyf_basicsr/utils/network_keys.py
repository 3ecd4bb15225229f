"""The keys that stand once for each of a run's networks, such as `network_d` and `optim_d`."""

import re
from collections.abc import Mapping
from typing import Any


def network_names(options: Mapping[str, Any]) -> list[str]:
    """Return the NAME of each `network_NAME` section. `g` is first, and its pretrained weights may stand for it."""
    names = ["g"]
    for key, section in options.items():
        match = re.fullmatch(r"network_(?!g$|g_)([a-z][a-z0-9_]*)", str(key))
        if match and section is not None:
            names.append(match[1])
    return names


def suffix(name: str) -> str:
    """Return what follows a curve's name, or a stored key, for the network `name`."""
    return "" if name == "g" else f"_{name}"
