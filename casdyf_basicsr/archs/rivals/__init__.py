"""Networks of the paper's Table I, one in each file. docs/networks.md credits them, and says how to add one."""

import pkgutil
from importlib import import_module

from ..spec import Network


def find_rivals() -> list[type[Network]]:
    """Return each `Network` that a module of this folder defines with a `contract` of its own, sorted by name."""
    rivals = []
    for entry in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{entry.name}")
        for value in vars(module).values():
            is_network = isinstance(value, type) and issubclass(value, Network)
            if is_network and value.__module__ == module.__name__ and "contract" in vars(value):
                rivals.append(value)
    return sorted(rivals, key=lambda rival: rival.__name__)
