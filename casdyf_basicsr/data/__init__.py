"""Data sets. docs/datasets.md describes the layouts."""

from .paired_dataset import PairedHazeDataset
from .synthetic_dataset import SyntheticHazeDataset

__all__ = ["PairedHazeDataset", "SyntheticHazeDataset"]
