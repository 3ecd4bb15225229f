"""The contrastive regularisation of AECR-Net (Wu et al., CVPR 2021, arXiv 2104.09367)."""

from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LAYERS = MappingProxyType({"relu1_1": 1 / 32, "relu2_1": 1 / 16, "relu3_1": 1 / 8, "relu4_1": 1 / 4, "relu5_1": 1.0})
_EPSILON = 1e-7


class ContrastiveLoss(nn.Module):
    """Pulls the result's VGG features towards the clear image's, and pushes them away from the hazy image's.

    Each layer adds L1(result, clear) / L1(result, hazy). The defaults are the authors'.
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
        self.loss_weight, self.layer_weights = loss_weight, dict(layer_weights)
        self.vgg = VGGFeatureExtractor(list(layer_weights), vgg_type, use_input_norm)

    def forward(self, pred: Tensor, target: Tensor, hazy: Tensor) -> Tensor:
        result = self.vgg(pred)
        with torch.no_grad():
            positive, negative = self.vgg(target), self.vgg(hazy)
        ratios = [
            weight * F.l1_loss(result[layer], positive[layer]) / (F.l1_loss(result[layer], negative[layer]) + _EPSILON)
            for layer, weight in self.layer_weights.items()
        ]
        return self.loss_weight * torch.stack(ratios).sum()
