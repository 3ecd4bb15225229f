"""The losses of adversarial training, as BasicSR's SRGANModel has them."""

import torch
from torch import Tensor, nn

from ..archs import class_name
from ..data.settings import LoaderSettings
from ..utils.errors import CasdyfError, one_line
from ..utils.modes import evaluating


def fooling_loss(net_d: nn.Module, gan_loss: nn.Module, result: Tensor) -> Tensor:
    """Return the generator's term, which gives `net_d` no gradient."""
    trained = [parameter for parameter in net_d.parameters() if parameter.requires_grad]
    net_d.requires_grad_(False)
    scores = net_d(result.contiguous())  # VGGStyleDiscriminator fails on channels-last
    for parameter in trained:
        parameter.requires_grad_(True)
    return gan_loss(scores, True, is_disc=False)


def discriminator_losses(net_d: nn.Module, gan_loss: nn.Module, result: Tensor, clear: Tensor) -> dict[str, Tensor]:
    losses = {}
    for name, images in (("real", clear), ("fake", result.detach())):
        scores = net_d(images.contiguous())
        losses[f"l_d_{name}"] = gan_loss(scores, name == "real", is_disc=True)
        # MultiScaleGANLoss takes a list with one entry for each scale: scores, or features that end with them.
        scales = [scores] if isinstance(scores, Tensor) else [x if isinstance(x, Tensor) else x[-1] for x in scores]
        losses[f"out_d_{name}"] = torch.stack([x.detach().mean() for x in scales]).mean()
    return losses


def try_crops(discriminator: nn.Module, settings: LoaderSettings) -> None:
    """Refuse a crop of a training set that it can't take. Many take one size, and a later stage may be days away."""
    device = next(discriminator.parameters()).device
    for crop in filter(None, (stage.crop or getattr(settings, "gt_size", None) for stage in settings.stages)):
        height, width = (crop, crop) if isinstance(crop, int) else crop
        try:
            with torch.no_grad(), evaluating(discriminator):
                discriminator(torch.zeros(1, 3, height, width, device=device))
        except Exception as error:  # a misfit shows as whatever the network's own code raises
            raise CasdyfError(
                f"network_d: {class_name(discriminator)} can't take RGB crops of {height}×{width}: {one_line(error)}"
            ) from error
