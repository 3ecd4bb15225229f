"""All that this package offers by name. It is the one file through which the training plugin reaches `photo/`.

Each function imports what it returns, so that opening a network needs neither BasicSR nor the data sets.
"""

from typing import Any


def networks() -> dict[str, Any]:
    """Return our networks, by the `type` that option files and checkpoints give them."""
    from .archs import RIVALS, CasDyFNet
    from .photo.casdyf_photo import CasDyFPhoto
    from .photo.photonet import PhotoNet

    classes: list[type] = [CasDyFNet, PhotoNet, CasDyFPhoto, *RIVALS]
    return {network.__name__: network for network in classes}


def losses() -> list[Any]:
    """Return the classes of our losses."""
    from .losses import LOSSES
    from .photo.loss import PhotoLoss

    return [*LOSSES, PhotoLoss]


def hazes() -> dict[str, Any]:
    """Return the classes that make SyntheticHazeDataset's pairs, by the values of its key `haze`."""
    from .data.haze import SimpleHaze
    from .photo.haze.pairs import RealisticHaze

    return {"simple": SimpleHaze, "realistic": RealisticHaze}
