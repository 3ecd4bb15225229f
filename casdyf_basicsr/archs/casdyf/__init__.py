"""The paper's network, its ablations, its plain twin and the authors' checkpoint layout."""

from .network import CasDyFNet

__all__ = ["CasDyFNet"]
