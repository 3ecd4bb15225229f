"""A GPU that is there but unusable. A script stands in for nvidia-smi, and the first kernel fails as it does there."""

import os
from pathlib import Path

import pytest
import torch
from support import train

from casdyf_basicsr.utils import devices
from casdyf_basicsr.utils.errors import CasdyfError

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it")
OLD_CARD = RuntimeError("CUDA error: no kernel image is available for execution on the device")
CPU_BUILD = AssertionError("Torch not compiled with CUDA enabled")


@pytest.fixture
def machine(monkeypatch):
    def equip(answer, error, available=False, cuda="13.0"):
        def fail(index):
            raise error

        Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
        Path("nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "_run_a_kernel", fail)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.version, "cuda", cuda)

    return equip


@pytest.mark.parametrize(
    ("answer", "error", "available", "cuda", "advice"),
    [
        ("NVIDIA A100, 535.104.05, 8.0", OLD_DRIVER, False, "13.0", "whl/cu126"),
        ("Tesla T4, 470.82.01", OLD_DRIVER, False, "13.0", "whl/cu118"),
        ("Tesla V100, 580.65.06, 7.0", OLD_CARD, True, "13.0", "whl/cu126"),
        ("NVIDIA GeForce RTX 5090, 570.124.04, 12.0", OLD_CARD, True, "12.4", "whl/cu128"),
        ("NVIDIA GeForce RTX 5090, 581.29, 12.0", CPU_BUILD, False, None, "whl/cu130"),
        ("Tesla K80, 470.82.01, 3.7", OLD_DRIVER, False, "13.0", "No build"),
        ("Failed to initialize NVML: Driver/library version mismatch", OLD_DRIVER, False, "13.0", "reboot"),
        ("NVIDIA A100, 535.104.05, 8.0", RuntimeError("CUDA unknown error"), False, "12.6", "reboot"),
    ],
)
def test_training_stops_and_other_commands_take_the_cpu(machine, capsys, answer, error, available, cuda, advice):
    machine(answer, error, available, cuda)
    assert devices.pick_device().type == "cpu"
    assert advice in capsys.readouterr().err
    with pytest.raises(CasdyfError, match=advice):
        devices.pick_device("cuda")
    with pytest.raises(CasdyfError, match=f"{advice}.*num_gpu: 0"):
        train("num_gpu=auto")
    assert not Path("experiments").exists()


def test_a_full_card_is_not_blamed_on_the_build(machine):
    machine("NVIDIA A100, 580.65.06, 8.0", RuntimeError("CUDA error: out of memory"), available=True)
    assert devices.gpu_fault().endswith("(CUDA error: out of memory).")


def test_no_gpu_or_a_hidden_one_is_no_fault(machine, monkeypatch):
    machine("No devices were found", OLD_DRIVER)
    assert devices.gpu_fault() is None
    machine("NVIDIA A100, 535.104.05, 8.0", OLD_DRIVER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.gpu_fault() is None
