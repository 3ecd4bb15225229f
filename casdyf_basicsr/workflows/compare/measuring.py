"""Scores, their uncertainty, and costs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil
import torch

from ...archs import CasDyFNet
from ...config.reading import import_custom
from ..costs import count_macs, time_calls
from .methods import computed_by

RESAMPLES = 10_000


@dataclass(frozen=True)
class Cost:
    parameters: int | None = None
    gmacs: float | None = None
    latency_ms: float | None = None
    peak_mib: float | None = None


def paired_interval(differences: Sequence[float], scenes: Sequence[str]) -> tuple[float, float] | None:
    """The 95% bootstrap interval of the mean. Scenes are resampled whole, since their hazy versions score alike."""
    _, scene_of = np.unique(scenes, return_inverse=True)
    sums, counts = np.bincount(scene_of, differences), np.bincount(scene_of)
    if len(sums) < 2:
        return None
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return float(low), float(high)


def measure_cost(source: str, size: tuple[int, int], device: torch.device, imports: Sequence[str]) -> Cost:
    """Run it in a process of its own: the CPU's peak is that process's growth."""
    import_custom(imports)
    method, network = computed_by(source, device)
    device = device if network is not None else torch.device("cpu")
    hazy, at_rest = torch.rand(3, *size), psutil.Process().memory_info().rss
    timing = time_calls(lambda: method(0, hazy), device, repeats=3)
    peak_mib = max(timing.peak_gib * 1024 - (at_rest / 2**20 if device.type == "cpu" else 0), 0)
    if network is None:
        return Cost(0, None, timing.milliseconds, peak_mib)
    # Restorer would count the overlap of CasDyF-Net's strips, while the others may need its padding.
    macs = count_macs(network.cpu() if isinstance(network, CasDyFNet) else lambda image: method(0, image[0]))["Global"]
    return Cost(sum(parameter.numel() for parameter in network.parameters()), macs / 1e9, timing.milliseconds, peak_mib)
