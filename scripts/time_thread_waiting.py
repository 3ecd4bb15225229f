"""Time a small training step under each way for OpenMP's threads to wait: alone, and beside a busy program.

    python scripts/time_thread_waiting.py

Run it on a quiet machine.
"""

import os
import subprocess
import sys

CHOICES = ["", "GOMP_SPINCOUNT=2000", "GOMP_SPINCOUNT=300", "OMP_WAIT_POLICY=PASSIVE"]
_STEPS = """
import statistics, timeit, torch
from casdyf_basicsr import accelerate
from casdyf_basicsr.archs import CasDyFNet
from casdyf_basicsr.utils.allocator import reuse_freed_memory

reuse_freed_memory(training=True)
network, hazy = accelerate(CasDyFNet(width=8, num_rmb=1)), torch.rand(2, 3, 48, 48)
print(statistics.median(timeit.repeat(lambda: network(hazy)[-1].mean().backward(), number=1, repeat=10)[1:]))
"""


def step_seconds(choice: str) -> float:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    if choice:
        name, value = choice.split("=")
        environment[name] = value
    return float(subprocess.check_output([sys.executable, "-c", _STEPS], env=environment))


def main() -> None:
    print("| Setting | Alone | Beside a busy program |\n|---|--:|--:|")
    for choice in CHOICES:
        alone = step_seconds(choice)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside = step_seconds(choice)
            finally:
                busy.kill()
        print(f"| {choice or 'None'} | {alone:.3f} s | {beside:.3f} s |", flush=True)


if __name__ == "__main__":
    main()
