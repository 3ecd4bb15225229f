"""Losses on VGG's features."""

from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LAYERS = MappingProxyType({"relu1_1": 1 / 32, "relu2_1": 1 / 16, "relu3_1": 1 / 8, "relu4_1": 1 / 4, "relu5_1": 1.0})
_EPSILON = 1e-7
_STAGES = ((0, 4), (4, 9), (9, 16))  # of VGG-16's layers, up to relu1_2, relu2_2 and relu3_3


class ContrastiveLoss(nn.Module):
    """Pulls the result's VGG features towards the clear image's, and pushes them away from the hazy image's.

    Each layer adds L1(result, clear) / L1(result, hazy). The defaults are AECR-Net's (Wu et al., arXiv 2104.09367).
    """

    def __init__(
        self,
        loss_weight: float = 0.1,
        layer_weights: Mapping[str, float] = _LAYERS,
        vgg_type: str = "vgg19",
        use_input_norm: bool = False,
    ) -> None:
        from basicsr.archs.vgg_arch import VGGFeatureExtractor  # slow, and CasDyF-Net alone doesn't need it

        super().__init__()
        self.loss_weight = loss_weight
        self.layer_weights = dict(layer_weights)
        self.vgg = VGGFeatureExtractor(list(layer_weights), vgg_type, use_input_norm)

    def forward(self, pred: Tensor, target: Tensor, hazy: Tensor) -> Tensor:
        result = self.vgg(pred)
        with torch.no_grad():
            positive = self.vgg(target)
            negative = self.vgg(hazy)
        ratios = []
        for layer, weight in self.layer_weights.items():
            to_clear = F.l1_loss(result[layer], positive[layer])
            to_hazy = F.l1_loss(result[layer], negative[layer])
            ratios.append(weight * to_clear / (to_hazy + _EPSILON))
        return self.loss_weight * torch.stack(ratios).sum()


class VGG16Loss(nn.Module):
    """The mean squared error of VGG-16's features, averaged over three layers. The images are not standardised.

    It is GridDehazeNet's (Liu et al., arXiv 1908.03245). On PyPI, PerceptualLoss's `criterion: l2` crashes.
    """

    def __init__(self, loss_weight: float = 0.04) -> None:
        from torchvision import models  # slow, and CasDyF-Net alone doesn't need it

        super().__init__()
        self.loss_weight = loss_weight
        layers = models.vgg16(weights="IMAGENET1K_V1").features.requires_grad_(False)
        self.stages = nn.ModuleList(layers[start:end] for start, end in _STAGES)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        errors = []
        for stage in self.stages:
            pred = stage(pred)
            target = stage(target)
            errors.append(F.mse_loss(pred, target))
        return self.loss_weight * torch.stack(errors).mean()
