"""Choosing the device to run on, and saying why a GPU that is there can't be used."""

import os
import subprocess
import sys
import warnings

import torch

from .errors import CasdyfError, one_line


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU if it works. If one is there but doesn't, this says why and takes the CPU."""
    if name == "auto":
        if fault := gpu_fault():
            print(f"Warning: {fault} Using the CPU.", file=sys.stderr)
        return torch.device("cuda" if not fault and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and (fault := gpu_fault(device.index or 0)):
            raise CasdyfError(fault)
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise CasdyfError(f"Cannot use the device {name!r}: {one_line(error)}") from error


def gpu_fault(index: int = 0) -> str | None:
    """Why PyTorch can't use this machine's GPU, and what to install. None if it can, or if there is no GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own run to a page
        seen = torch.cuda.is_available()
        try:
            _run_a_kernel(index)
            return None
        except (RuntimeError, AssertionError) as error:
            cause = one_line(error).partition(". ")[0]
    card, driver, capability = _ask_the_driver()
    if not (seen or card):
        return None
    fault = f"PyTorch {torch.__version__} cannot use {card or 'the GPU'} ({cause})."
    wrong_build = not seen or "no kernel image" in cause  # and not, say, a card whose memory is full
    return f"{fault} {_remedy(driver, capability)}" if wrong_build else fault


def _run_a_kernel(index: int) -> None:
    """On a card that is too old for the build, `is_available` is true and only this fails."""
    torch.ones(1, device=f"cuda:{index}").add(1).item()


def _ask_the_driver() -> tuple[str, int, float]:
    """The first card's name, the driver's major version and the compute capability. The name is empty without one."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # old drivers lack the third
        try:
            command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
            answer = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
            if "version mismatch" in answer:
                return "the GPU", 0, 0
            name, driver, *capability = answer.partition("\n")[0].split(", ")
            return f"the {name}, with driver {driver}", int(driver.partition(".")[0]), float(*capability)
        except (OSError, subprocess.TimeoutExpired, ValueError):
            continue
    return "", 0, 0


def _remedy(driver: int, capability: float) -> str:
    """Builds after cu126 drop the older cards, and cu128 is the first for those of capability 10 and up."""
    if 0 < capability < 5:
        return "No build of PyTorch 2.6 or later supports this card."
    builds = {"cu130": 580, "cu128": 570} if capability >= 10 else {"cu126": 525, "cu118": 450}
    build = next((build for build, least_driver in builds.items() if driver >= least_driver), None)
    if build in (None, f"cu{torch.version.cuda}".replace(".", "")):
        return "Check the NVIDIA driver with `nvidia-smi`. After an update it needs a reboot."
    return (
        f"Install PyTorch's {build} build: `pip uninstall -y torch torchvision && "
        f"pip install torch torchvision --index-url https://download.pytorch.org/whl/{build}`."
    )
