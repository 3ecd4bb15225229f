"""The twins of CasDyF-Net's parts, one file for each file of `archs/casdyf/`. The ablations have none."""

from . import block, cascade, fusion, layers, network, rmb  # noqa: F401  (each registers its twins)
from .network import full_size_channels

__all__ = ["CLASS_HASHES", "full_size_channels"]

# The `class_hash` of each class, as it was when its twin was written.
# Renew one only after bringing the twins that read that class up to date.
CLASS_HASHES = {
    "BranchPReLU": "14c47749",
    "CasDyFBlock": "9e5ed63e",
    "CasDyFNet": "706e13ce",
    "Cascade": "b5676e97",
    "Down": "106019ab",
    "DFSUnit": "c0331cd8",
    "GlobalFusion": "f0973fdb",
    "KernelPredictor": "6fe6a011",
    "LocalFusion": "365f77f3",
    "Mlp": "3f819659",
    "OpeningMix": "a1938691",
    "ResidualMultiscaleBlock": "47a7518e",
    "SideInput": "93d9d054",
    "Up": "1ab8c94c",
}
