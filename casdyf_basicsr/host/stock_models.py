"""Repairs to BasicSR's BaseModel, for runs that put our classes under one of its models, such as SRModel."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..weights import load_weights, read_checkpoint


def with_repairs(stock_model: type) -> type:
    return type(stock_model.__name__, (_Repairs, stock_model), {})


class _Repairs:
    def load_network(self: Any, net: nn.Module, load_path: str, strict: bool = True, param_key: Any = "params") -> None:
        """BasicSR can't read the authors' checkpoints."""
        load_weights(self.get_bare_model(net), read_checkpoint(Path(load_path), param_key), strict)

    def model_ema(self: Any, decay: float = 0.999) -> None:
        """BasicSR's EMA leaves BatchNorm's statistics as they were at the start."""
        live = self.get_bare_model(self.net_g).state_dict()
        for name, average in self.net_g_ema.state_dict().items():
            average.copy_(average.lerp(live[name], 1 - decay) if average.is_floating_point() else live[name])

    def model_to_device(self: Any, net: nn.Module) -> nn.Module:
        """BasicSR's wrapper needs CUDA, and waits for the other ranks' buffers while rank 0 validates alone."""
        net = net.to(self.device)
        if not self.opt["dist"]:
            return net
        devices = [torch.cuda.current_device()] if self.device.type == "cuda" else None
        unused = self.opt.get("find_unused_parameters", False)
        return DistributedDataParallel(net, devices, broadcast_buffers=False, find_unused_parameters=unused)
