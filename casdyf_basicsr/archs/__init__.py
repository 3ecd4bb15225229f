"""The networks. Nothing here imports BasicSR; `host.registration` puts `NETWORKS` in its registry."""

from .casdyf import CasDyFNet
from .casdyf_photo import CasDyFPhoto
from .foreign import adapt, bare, declared, set_normalisation
from .photo import PhotoNet
from .rivals.aodnet import AODNet
from .rivals.convir import ConvIR
from .rivals.deanet import DEANet
from .rivals.dehamer import DeHamer
from .rivals.dehazeformer import DehazeFormer
from .rivals.dsanet import DSANet
from .rivals.ffanet import FFANet
from .rivals.fsnet import FSNet
from .rivals.griddehazenet import GridDehazeNet
from .rivals.gunet import GUNet
from .rivals.mbtaylorformer import MBTaylorFormer
from .rivals.msbdn import MSBDN
from .rivals.oknet import OKNet
from .spec import Contract, Network, class_name, split_outputs

_OURS = (CasDyFNet, PhotoNet, CasDyFPhoto)
_RIVALS = (
    *(AODNet, GridDehazeNet, FFANet, MSBDN, DeHamer, GUNet, DehazeFormer, MBTaylorFormer),
    *(DEANet, OKNet, DSANet, FSNet, ConvIR),
)
NETWORKS: dict[str, type[Network]] = {network.__name__: network for network in (*_OURS, *_RIVALS)}
DEFAULT = "CasDyFNet"

__all__ = [
    "DEFAULT",
    "NETWORKS",
    "CasDyFNet",
    "CasDyFPhoto",
    "Contract",
    "Network",
    "PhotoNet",
    "adapt",
    "bare",
    "class_name",
    "declared",
    "set_normalisation",
    "split_outputs",
]
