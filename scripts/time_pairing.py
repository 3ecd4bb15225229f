"""Time the listing and pairing of empty files named as in OTS: python scripts/time_pairing.py 313950"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from casdyf_basicsr.data import PairedHazeDataset

HAZES_PER_SCENE = 35


def main(count: int) -> None:
    with TemporaryDirectory() as root:
        hazy = Path(root, "haze")
        clear = Path(root, "clear")
        hazy.mkdir()
        clear.mkdir()
        for number in range(count):
            scene, haze = divmod(number, HAZES_PER_SCENE)
            (clear / f"{scene:04}.jpg").touch()
            (hazy / f"{scene:04}_0.8_0.{haze:02}.jpg").touch()
        memory = psutil.Process().memory_info().rss
        start = time.process_time()
        dataset = PairedHazeDataset({"dataroot_lq": str(hazy), "dataroot_gt": str(clear)})
        seconds = time.process_time() - start
        growth = psutil.Process().memory_info().rss - memory
        print(f"{len(dataset):,} pairs in {seconds:.2f} s of CPU time and {growth / 2**20:.0f} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]))
