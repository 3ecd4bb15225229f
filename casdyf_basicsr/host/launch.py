"""Choosing each rank's device, and starting the process group."""

import atexit
import os
import subprocess
import sys
import time

import torch
from torch import distributed

from ..models.options import DistParams
from ..utils.devices import gpu_fault
from ..utils.errors import CasdyfError

_failed = False


def gpus_per_process(num_gpu: int | str, launcher: str) -> int:
    """Return 0 or 1. With more, BasicSR would enlarge the batch but count steps for one GPU, and stop early."""
    if launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1":
        raise CasdyfError("Under torchrun, add --launcher pytorch, or the ranks would overwrite each other's run.")
    if num_gpu != "auto" and launcher == "none" and int(num_gpu) > 1:
        remedy = f"torchrun --nproc_per_node={num_gpu} -m basicsr.train -opt FILE --launcher pytorch"
        raise CasdyfError(f"num_gpu: {num_gpu} needs a launcher. Run `{remedy}`, or set num_gpu: auto.")
    if num_gpu and (fault := gpu_fault(_own_gpu(launcher))):
        raise CasdyfError(f"{fault} To use the CPU instead, set num_gpu: 0.")
    if num_gpu == "auto":
        return int(torch.cuda.is_available())
    if num_gpu and not torch.cuda.is_available():
        raise CasdyfError(f"num_gpu: {num_gpu}, but PyTorch finds no GPU. Set num_gpu: auto to use the CPU.")
    return min(int(num_gpu), 1)


def _own_gpu(launcher: str) -> int:
    if launcher == "none":
        return 0
    rank = os.environ.get("SLURM_PROCID" if launcher == "slurm" else "LOCAL_RANK", 0)
    return int(rank) % max(torch.cuda.device_count(), 1)


def join_processes(launcher: str, on_gpu: bool, dist_params: DistParams) -> None:
    """Start the process group. BasicSR's way needs NCCL, picks the GPU by global rank, and forces slow `spawn`."""
    if distributed.is_initialized():  # a script that trains and then tests
        return
    backend = "cpu:gloo,cuda:nccl" if on_gpu and dist_params.backend == "nccl" else "gloo"
    if launcher == "slurm":
        os.environ.update(_variables_from_slurm(dist_params.port))
    if "LOCAL_RANK" not in os.environ:
        raise CasdyfError("--launcher pytorch works under torchrun: torchrun --nproc_per_node=N -m basicsr.train ...")
    if on_gpu:
        local_rank = int(os.environ["LOCAL_RANK"])
        gpus = torch.cuda.device_count()
        if local_rank >= gpus and backend != "gloo":
            raise CasdyfError(f"This machine has {gpus} GPUs: lower --nproc_per_node.")
        torch.cuda.set_device(local_rank % gpus)
    distributed.init_process_group(backend)
    atexit.register(_leave_processes)


def _variables_from_slurm(port: int | None) -> dict[str, str]:
    """Return what torchrun would set. BasicSR's way divides by the number of GPUs, which may be 0."""
    try:
        rank, tasks, nodes = (os.environ[f"SLURM_{name}"] for name in ("PROCID", "NTASKS", "NODELIST"))
        host = subprocess.check_output(["scontrol", "show", "hostname", nodes], text=True).split()[0]
    except (LookupError, OSError, subprocess.CalledProcessError) as error:
        raise CasdyfError(f"--launcher slurm works under srun, with scontrol on the PATH: {error!r}") from error
    master = {"MASTER_ADDR": host, "MASTER_PORT": str(port or os.environ.get("MASTER_PORT", 29500))}
    return master | {"RANK": rank, "WORLD_SIZE": tasks, "LOCAL_RANK": str(_own_gpu("slurm"))}


def note_failure(_: object, error: BaseException | None, __: object) -> None:
    """Record a run's error. If a caller catches it, Python has no `sys.last_value` at exit."""
    global _failed
    _failed |= isinstance(error, Exception | KeyboardInterrupt)


def _leave_processes() -> None:
    # Gloo's threads need the GIL to drop their last tensors, and PyTorch 2.6 holds it while it waits for them to end.
    time.sleep(0.5)
    # Under NCCL, leaving is a collective call. After an error of our own the others never make it, and the job hangs.
    if not (_failed or hasattr(sys, "last_value")) and distributed.is_initialized():
        distributed.destroy_process_group()
