"""Runs fake_cuda_cases.py in a process of its own.

Fake CUDA tensors replace PyTorch's device guard for good, and a process that went on to other tests has crashed.
"""

import sys
from pathlib import Path

import pytest
import torch
from support import shell


@pytest.mark.slow
@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")
def test_the_cuda_path_on_fake_tensors():
    cases = Path(__file__).with_name("fake_cuda_cases.py")
    assert " passed" in shell(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp=tmp", cases)
