"""CasDyF-Net image dehazing as a BasicSR plugin.

Python imports this file at every start (casdyf_basicsr.pth), so it must stay light: no torch, no BasicSR.
"""

from .host.import_hook import install
from .utils.version import __version__

TYPE_CHECKING = False  # importing `typing` would double the start-up cost
if TYPE_CHECKING:
    from .archs import Contract
    from .fast import accelerate
    from .photo.dehazer import dehaze
    from .photo.frames import FrameDehazer
    from .weights import load_network

__all__ = ["Contract", "FrameDehazer", "__version__", "accelerate", "dehaze", "load_network"]
_HOMES = {
    "Contract": ".archs",
    "FrameDehazer": ".photo.frames",
    "accelerate": ".fast",
    "dehaze": ".photo.dehazer",
    "load_network": ".weights",
}
install()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name], __name__), name)
