"""The networks. Nothing here imports BasicSR; `host.registration` puts them in its registry."""

from .casdyf import CasDyFNet
from .foreign import adapt, bare, declared, set_normalisation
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

RIVALS = (
    *(AODNet, GridDehazeNet, FFANet, MSBDN, DeHamer, GUNet, DehazeFormer, MBTaylorFormer),
    *(DEANet, OKNet, DSANet, FSNet, ConvIR),
)
DEFAULT = "CasDyFNet"

__all__ = [
    "DEFAULT",
    "RIVALS",
    "CasDyFNet",
    "Contract",
    "Network",
    "adapt",
    "bare",
    "class_name",
    "declared",
    "set_normalisation",
    "split_outputs",
]
