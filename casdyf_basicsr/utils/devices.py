"""Choosing the device to run on."""

import torch

from .errors import CasdyfError, one_line


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise CasdyfError(f"Cannot use the device {name!r}: {one_line(error)}") from error
