"""Our SOAP against pytorch-optimizer's."""

import pytest
import pytorch_optimizer
import torch
from support import gpu

from casdyf_basicsr.models.soap import SOAP

# Each side's covariance has full rank from the first step, so that its eigenvectors are unique.
SHAPES = [(6, 4, 3, 3), (6, 4, 3, 3), (5, 5, 1, 1), (5, 5), (7,), (7,), (4, 12, 3, 3)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_takes_the_librarys_steps(device, weight_decay):
    settings = {"lr": 0.01, "betas": (0.9, 0.99), "precondition_frequency": 3, "max_precondition_dim": 8}
    ends = []
    for kind in (SOAP, pytorch_optimizer.SOAP):
        torch.manual_seed(0)
        parameters = [torch.randn(shape, device=device) for shape in SHAPES]
        start = [x.clone() for x in parameters]
        optimizer = kind(parameters, weight_decay=weight_decay, **settings)
        for parameter in parameters:
            parameter.grad = torch.empty_like(parameter)
        for step in range(12):
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + step % 2)
            for parameter in parameters:
                parameter.grad.normal_()
            optimizer.step()
        ends.append([x - y for x, y in zip(parameters, start, strict=True)])
    assert all(x.abs().max() > 0.01 for x in ends[1])
    torch.testing.assert_close(*ends, atol=2e-5, rtol=1e-3)
