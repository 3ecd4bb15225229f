"""CasDyF-Net image dehazing as a BasicSR plugin.

Python imports this file at every start (casdyf_basicsr.pth), so it must stay light: no torch, no BasicSR.
"""

from .host.import_hook import install

TYPE_CHECKING = False  # importing `typing` would double the start-up cost
if TYPE_CHECKING:
    from .checkpoints import load_network
    from .inference import dehaze

__all__ = ["dehaze", "load_network"]
install()


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import checkpoints, inference

    return checkpoints.load_network if name == "load_network" else inference.dehaze
