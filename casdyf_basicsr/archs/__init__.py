"""CasDyF-Net. Nothing here imports BasicSR; `host.registration` puts it in the registry."""

from .casdyf_arch import CasDyFNet

__all__ = ["CasDyFNet"]
