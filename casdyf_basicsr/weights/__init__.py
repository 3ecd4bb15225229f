"""Network checkpoints. docs/formats.md describes the files."""

from .networks import (
    Checkpoint,
    Opened,
    architecture,
    build_network,
    describe,
    load_network,
    load_weights,
    open_network,
    read_checkpoint,
    save_checkpoint,
    save_safetensors,
)
from .storage import FORMAT_VERSION, DamagedFileError, read_tensors, write_tensors

__all__ = [
    "FORMAT_VERSION",
    "Checkpoint",
    "DamagedFileError",
    "Opened",
    "architecture",
    "build_network",
    "describe",
    "load_network",
    "load_weights",
    "open_network",
    "read_checkpoint",
    "read_tensors",
    "save_checkpoint",
    "save_safetensors",
    "write_tensors",
]
