"""TF32 and bfloat16 go off for scores and come back, whichever of PyTorch's switches the user's program set."""

import sys

import pytest
import torch
from support import shell

# In a process of its own, since PyTorch can't unset these switches.
PROGRAM = """
import torch
from casdyf_basicsr import fast
from casdyf_basicsr.utils.precision import in_float32

def state():
    cudnn, cuda, onednn = torch.backends.cudnn, torch.backends.cuda, torch.backends.mkldnn
    return [flags.fp32_precision for flags in (cudnn.conv, cuda.matmul, onednn.conv, onednn.matmul)]

def check(also=lambda: None):
    before = state()
    for context in (in_float32(torch.device("cuda")), fast.full_float32()):
        with context:
            assert not {"tf32", "bf16"} & set(state()), state()
            also()
        assert state() == before, (state(), before)

    first, second = fast.full_float32(), in_float32(torch.device("cuda"))  # as two threads overlap
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert not {"tf32", "bf16"} & set(state()), state()
    second.__exit__(None, None, None)
    assert state() == before, (state(), before)

def older_code():
    with torch.backends.cudnn.flags(enabled=True):
        pass

check(older_code)
torch.backends.cuda.matmul.allow_tf32 = True
check(older_code)
for precision in ("high", "medium"):
    torch.set_float32_matmul_precision(precision)
    check(older_code)
    assert torch.get_float32_matmul_precision() == precision
for precision in ("ieee", "tf32"):
    torch.backends.fp32_precision = torch.backends.cudnn.conv.fp32_precision = precision
    check()
print("kept")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="PyTorch 2.9 added fp32_precision")
def test_old_and_new_switches():
    assert "kept" in shell(sys.executable, "-c", PROGRAM)
