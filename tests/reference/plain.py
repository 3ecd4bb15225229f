"""The reference trainer. Each line that says "on purpose" is a way in which our step departs from the textbook."""

import pkgutil
import random
from contextlib import nullcontext

import numpy as np
import pytorch_optimizer
import torch
from torch import distributed, nn
from torch.distributed.nn import all_reduce
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from casdyf_basicsr.models.soap import SOAP  # test_soap.py holds it to pytorch-optimizer's

from .networks import DrawnNetwork
from .schedules import learning_rates

SEED = 5
GAN_WEIGHT = 0.3


def own_loss(result, hazy, brightness):
    """Return a method's further loss, and the next value of its buffer `brightness`."""
    weight = random.random() + np.random.rand() + torch.rand(())
    return weight * F.mse_loss(result, hazy * brightness), 0.5 * brightness + hazy.mean()


class Losses(nn.Module):
    """All that is trained, as one module for DistributedDataParallel."""

    def __init__(self, case):
        super().__init__()
        self.own_method = case.own_method
        self.networks = nn.ModuleDict({"g": DrawnNetwork(case.layers)})
        if case.critic:
            self.networks["d"] = DrawnNetwork(case.critic)
        self.register_buffer("brightness", torch.ones(()))

    def forward(self, hazy, clear, generators_turn):
        with torch.set_grad_enabled(generators_turn):
            result = self.networks["g"](hazy)
        loss = F.mse_loss(result, clear) if generators_turn else 0
        if "d" in self.networks:
            critic = self.networks["d"]
            if generators_turn:
                learning = [parameter for parameter in critic.parameters() if parameter.requires_grad]
                critic.requires_grad_(False)
                loss = loss + GAN_WEIGHT * (critic(result) - 1).square().mean()
                for parameter in learning:
                    parameter.requires_grad_(True)
            loss = loss + (critic(clear) - 1).square().mean() + critic(result.detach()).square().mean()
        if self.own_method:
            further, self.brightness = own_loss(result, hazy, self.brightness)
            loss = loss + further
        return loss


def train(case, batches):
    """Train on this rank's `batches`. Return the trained `Losses`, ready to be scored, and the EMA."""
    settings = case.train
    losses = Losses(case)
    networks = losses.networks
    optimizers = {name: _optimizer(network, settings[f"optim_{name}"]) for name, network in networks.items()}
    rates = {id(group): learning_rates(settings, group["lr"]) for x in optimizers.values() for group in x.param_groups}
    ema = _ema_of(networks["g"], settings["ema_decay"])
    model = losses
    if distributed.is_initialized():
        model = DistributedDataParallel(losses, broadcast_buffers=False, find_unused_parameters=True)
        if settings["sync_batch_norm"]:
            _synchronise_batch_norm(losses)

    for step, batch in enumerate(batches, 1):
        _seed(step)  # on purpose: random numbers depend on the step and the rank alone
        stage = min((step - 1) // 2, len(case.stages["iters"]) - 1)
        for norm in _norms(networks["g"]):
            norm.train(not case.stages["frozen_batch_norm"][stage])
        generators_turn = step % settings.get("net_d_iters", 1) == 0 and step > settings.get("net_d_init_iters", 0)
        buffers = {name: buffer.clone() for name, buffer in losses.named_buffers()}

        losses.zero_grad()
        parts = settings["micro_batches"]
        for part, (hazy, clear) in enumerate(zip(batch["lq"].chunk(parts), batch["gt"].chunk(parts), strict=True), 1):
            with model.no_sync() if model is not losses and part < parts else nullcontext():
                (model(hazy, clear, generators_turn) / parts).backward()
        _share_buffers(losses)

        if not all(x.grad is None or x.grad.isfinite().all() for x in losses.parameters()):
            _restore(losses, buffers, "")  # on purpose: a skipped step leaves no trace
            continue
        if not generators_turn:
            _restore(losses, buffers, "networks.g.")  # on purpose: nor does a network's pass out of its turn
        elif settings["clip_grad_norm"]:
            nn.utils.clip_grad_norm_(networks["g"].parameters(), settings["clip_grad_norm"])
        for name, optimizer in optimizers.items():
            if name != "g" or generators_turn:
                for group in optimizer.param_groups:
                    group["lr"] = rates[id(group)][step - 1]
                optimizer.step()
        if generators_turn and ema is not None:
            _update_ema(ema, networks["g"], settings["ema_decay"])

    for optimizer in optimizers.values():
        if hasattr(optimizer, "eval"):
            optimizer.eval()
    return losses.eval(), None if ema is None else ema.module.eval()


def _optimizer(network, settings):
    settings = dict(settings)
    kind = settings.pop("type")
    rules = {rule["params"]: rule for rule in settings.pop("param_groups") or []}
    groups = {}
    for name, parameter in network.named_parameters():
        rule = {key: value for key, value in rules.get(name, {}).items() if key != "params"}
        if rule.pop("frozen", False):
            parameter.requires_grad_(False)
            continue
        if kind == "Muon":  # on purpose: vectors go to AdamW, at the same rate
            rule = {"use_muon": parameter.ndim > 1, "lr": settings["lr"]} | rule
        key = name if name in rules else rule.get("use_muon")
        groups.setdefault(key, {"params": [], **rule})["params"].append(parameter)
    classes = {"SOAP": SOAP, "Muon": pytorch_optimizer.Muon}
    build = classes.get(kind) or pkgutil.resolve_name(kind if "." in kind else f"torch.optim.{kind}")
    optimizer = build(list(groups.values()), **settings)
    if hasattr(optimizer, "train"):
        optimizer.train()
    return optimizer


def _ema_of(network, decay):
    if not decay:
        return None
    with torch.no_grad():  # until then, a layer with the old weight norm can't be copied
        network.eval()(torch.zeros(1, 3, 8, 8))
    ema = AveragedModel(network.train(), multi_avg_fn=get_ema_multi_avg_fn(decay))
    ema.update_parameters(network)  # on purpose: it starts from the first weights, as BasicSR's does
    return ema


def _update_ema(ema, network, decay):
    earlier = [statistic.clone() for statistic in _statistics(ema)]
    ema.update_parameters(network)  # which copies the buffers
    for statistic, before in zip(_statistics(ema), earlier, strict=True):
        statistic.lerp_(before, decay)  # on purpose: running statistics are averaged as the weights are


def _share_buffers(losses):
    if distributed.is_initialized():
        averaged = [*_statistics(losses), losses.brightness]
        for buffer in losses.buffers():
            if any(buffer is other for other in averaged):  # on purpose: these tell of every rank's images
                distributed.all_reduce(buffer)
                buffer /= distributed.get_world_size()
            else:
                distributed.broadcast(buffer, 0)


def _synchronise_batch_norm(losses):
    """Give each BatchNorm layer the images of both ranks. PyTorch's SyncBatchNorm needs a GPU."""
    rank = distributed.get_rank()

    def gather(norm, inputs):
        if norm.training:
            return all_reduce(torch.cat([inputs[0] * (other == rank) for other in range(2)]))
        return None

    for norm in _norms(losses):
        if isinstance(norm, nn.BatchNorm2d):
            norm.register_forward_pre_hook(gather)
            norm.register_forward_hook(lambda norm, _, output: output.chunk(2)[rank] if norm.training else output)


def _restore(losses, buffers, prefix):
    for name, buffer in losses.named_buffers():
        if name.startswith(prefix):
            buffer.copy_(buffers[name])


def _norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d | nn.InstanceNorm2d)]


def _statistics(network):
    return [statistic for norm in _norms(network) for statistic in (norm.running_mean, norm.running_var)]


def _seed(step):
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    for_torch, for_python, for_numpy = np.random.SeedSequence([SEED, 2, step, rank]).generate_state(3).tolist()
    torch.manual_seed(for_torch)
    random.seed(for_python)
    np.random.seed(for_numpy)
