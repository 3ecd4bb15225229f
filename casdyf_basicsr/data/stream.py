"""The training loader: one endless shuffled sequence, in which a sample depends only on the seed and its position."""

import atexit
import random
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from ..utils.errors import CasdyfError
from .settings import Item


@dataclass(frozen=True)
class Share:
    """One process's part of each step."""

    batch: int
    rank: int = 0
    world_size: int = 1

    @property
    def step_samples(self) -> int:
        return self.batch * self.world_size


class Batches(Dataset[Item | CasdyfError]):
    """Indexed by the position of a step's first sample."""

    def __init__(self, dataset: Any, share: Share, seed: int) -> None:
        self.dataset, self.share, self.seed = dataset, share, seed

    def __getitem__(self, position: int) -> Item | CasdyfError:
        first = position + self.share.rank * self.share.batch
        try:
            return default_collate([self._sample(at) for at in range(first, first + self.share.batch)])
        except CasdyfError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback

    def _sample(self, position: int) -> Item:
        lap, place = divmod(position, len(self.dataset))
        seeds = np.random.SeedSequence([self.seed, 1, position]).generate_state(3).tolist()
        random.seed(seeds[0])
        np.random.seed(seeds[1])
        torch.default_generator.manual_seed(seeds[2])
        return self.dataset[int(_order(self.seed, lap, len(self.dataset))[place])]


class FailedBatch(dict[str, Any]):
    """Raises when it is read, which gives the model the chance to save first."""

    def __init__(self, error: CasdyfError) -> None:
        self.error = error

    def __missing__(self, key: str) -> NoReturn:
        raise self.error


class TrainingStream:
    """Exactly `steps` batches from `position` on. It is both loader and sampler to BasicSR's loop over epochs."""

    def __init__(
        self, batches: Batches, position: int, steps: int, workers: int, laps_per_epoch: int = 1, pin: bool = False
    ) -> None:
        stride = batches.share.step_samples
        self._positions = range(position, position + steps * stride, stride)
        self._epoch_samples = len(batches.dataset) * laps_per_epoch
        self._epoch = self.first_epoch = position // self._epoch_samples
        self.last_epoch = (position + max(steps - 1, 0) * stride) // self._epoch_samples
        self._served = 0
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=self._positions,
            num_workers=workers if steps else 0,
            pin_memory=pin,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # or it would draw from the generator that initialises the network
        )
        self._batches = iter(loader)
        atexit.register(self.close)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Item]:
        while self._served < len(self._positions):
            if self._positions[self._served] // self._epoch_samples > self._epoch:
                return
            batch = next(self._batches)
            self._served += 1
            yield FailedBatch(batch) if isinstance(batch, CasdyfError) else batch
        self.close()

    def close(self) -> None:
        """Workers ignore the SIGTERM with which Python would end them at exit, so they are told to stop."""
        atexit.unregister(self.close)
        getattr(self._batches, "_shutdown_workers", lambda: None)()


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(size)


def _start_worker(_: int) -> None:
    # Ctrl-C and schedulers signal the whole process group, and the main process must outlive that to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    cv2.setNumThreads(0)
