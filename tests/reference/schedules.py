"""Learning rates, from PyTorch's and BasicSR's schedulers."""

import torch
from basicsr.models.lr_scheduler import CosineAnnealingRestartLR, MultiStepRestartLR
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR

from .cases import STEPS


def learning_rates(train, peak):
    """Return the rate of each step, for a group whose `lr` is `peak`."""
    settings = dict(train["scheduler"])
    kind = settings.pop("type")
    warm_up = max(train["warmup_iter"], 1)
    if "eta_min" in settings:
        settings["eta_min"] = min(settings["eta_min"], peak)  # on purpose: no schedule rises

    if kind == "ConstantThenLinearLR":
        falling = round(STEPS * settings["decay_share"])
        rates = [peak] * (STEPS - falling) + _rates_of(LinearLR, peak, 1, settings["eta_min"] / peak, falling)
    elif "milestones" in settings:
        rates = _rates_of(MultiStepRestartLR, peak, **settings)
    elif "periods" in settings:
        rates = _rates_of(CosineAnnealingRestartLR, peak, **settings)
    else:  # on purpose: the cosine begins where the warm-up ends
        rates = [peak] * (warm_up - 1) + _rates_of(CosineAnnealingLR, peak, STEPS - warm_up + 1, **settings)
    return _rates_of(LinearLR, peak, 1 / warm_up, 1, max(warm_up - 1, 1))[:warm_up] + rates[warm_up:STEPS]


def _rates_of(kind, peak, *arguments, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak)
    scheduler = kind(optimizer, *arguments, **settings)
    rates = []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates
