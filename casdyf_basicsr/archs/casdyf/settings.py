"""What can be set on CasDyFNet."""

from typing import Literal

from pydantic import Field

from ...utils.checked import Checked


class Settings(Checked):
    """The defaults are the paper's network."""

    width: int = Field(32, ge=8, le=256, multiple_of=8)
    """Channels at full size, a multiple of 8; twice as many at half size, four times at quarter size."""
    num_rmb: int = Field(2, ge=0, le=16)
    """Refining blocks on each branch."""
    refiner: Literal["rmb", "rb", "rdb", "dlk"] = "rmb"
    """The kind of refining block (the paper's Table VI)."""
    branching: Literal["dynamic", "conv", "split", "resolution"] = "dynamic"
    """How a map is cut into branches (Table VII)."""
    local_fusion: bool = True
    """Fuse each branch with its neighbours (Table IV)."""
    global_fusion: bool = True
    """Apply the parallel attention (Table IV)."""
