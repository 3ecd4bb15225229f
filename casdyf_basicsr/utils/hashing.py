"""Hashing values of any kind, for caches."""

import hashlib

import torch
from torch import Tensor


def digest(*parts: object) -> str:
    """Hash bytes and tensors by their contents, and anything else by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            total.update(f"{part.shape} {part.dtype}".encode())
            total.update(part.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        else:
            content = part if isinstance(part, bytes) else ascii(part).encode()
            total.update(hashlib.sha256(content).digest())
    return total.hexdigest()[:32]
