"""The training loader: one endless shuffled sequence, in which a sample depends only on the seed and its position."""

import logging
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from ..utils.errors import CasdyfError
from .settings import Item
from .stages import Stage, set_crop, stages_of
from .workers import Workers, start_worker

logger = logging.getLogger("basicsr")


@dataclass(frozen=True)
class Share:
    """One process's part of each step."""

    batch: int
    rank: int = 0
    world_size: int = 1


class Batches(Dataset[Item | CasdyfError]):
    """Indexed by the position of a step's first sample."""

    def __init__(self, dataset: Any, share: Share, seed: int) -> None:
        self.dataset, self.share, self.seed = dataset, share, seed
        self._stage_from = {0: Stage(1, share.batch)}  # by position

    def follow(self, stages: Sequence[Stage], step: int, position: int) -> None:
        """Take the batch and crop from `stages`, given that `step` starts at `position`."""
        stage = [stage for stage in stages if stage.first_step <= step][-1]
        self._stage_from = {position: stage}
        for later in stages[stages.index(stage) + 1 :]:
            position += (later.first_step - step) * stage.batch * self.share.world_size
            step, stage = later.first_step, later
            self._stage_from[position] = stage

    def positions(self, position: int, steps: int) -> list[range]:
        """Where `steps` steps from `position` on start: a range for each stage that they touch."""
        spans = []
        while steps:
            stride = self._stage_at(position).batch * self.share.world_size
            ends = [first for first in self._stage_from if first > position]
            span = range(position, min([position + steps * stride, *ends]), stride)
            spans.append(span)
            position, steps = span.stop, steps - len(span)
        return spans

    def __getitem__(self, position: int) -> Item | CasdyfError:
        """An error is returned, since one raised in a worker would arrive wrapped in a traceback."""
        try:
            return self._batch(position, self._stage_at(position))
        except CasdyfError as error:
            return error
        except Exception:  # other people's sets raise all kinds, and their authors need to see where
            return CasdyfError(f"datasets.train could not make a batch:\n{traceback.format_exc()}")

    def _stage_at(self, position: int) -> Stage:
        return self._stage_from[max(first for first in self._stage_from if first <= position)]

    def _batch(self, position: int, stage: Stage) -> Item:
        if stage.crop is not None:
            set_crop(self.dataset, stage.crop)
        first = position + self.share.rank * stage.batch
        batch = default_collate([self._sample(at) for at in range(first, first + stage.batch)])
        if stage.crop is not None and (size := tuple(batch["gt"].shape[-2:])) != stage.crop:
            raise CasdyfError(
                f"datasets.train.gt_sizes: asked for {stage.crop}, {type(self.dataset).__name__} gave {size}. "
                "It must read self.opt['gt_size'] for each item."
            )
        return batch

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
        spans = batches.positions(position, steps)
        self._positions = chain(*spans)
        self._next = next(self._positions, None)
        self._epoch_samples = len(batches.dataset) * laps_per_epoch
        self._epoch = self.first_epoch = position // self._epoch_samples
        self.last_epoch = (spans[-1][-1] if spans else position) // self._epoch_samples
        self.interrupted: Callable[[], bool] = lambda: False
        """Asked while a batch is late. If it says yes, a FailedBatch is served in that one's place."""
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=chain(*spans),
            num_workers=workers if steps else 0,
            pin_memory=pin,
            worker_init_fn=start_worker,
            generator=torch.Generator(),  # or it would draw from the generator that initialises the network
        )
        self._workers = Workers(loader) if loader.num_workers else None
        self._own_batches: Any = None if self._workers else iter(loader)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Item]:
        while self._next is not None:
            if self._next // self._epoch_samples > self._epoch:
                return
            batch = self._workers.next(self.interrupted) if self._workers else next(self._own_batches)
            self._next = next(self._positions, None)
            yield FailedBatch(batch) if isinstance(batch, CasdyfError) else batch
        self.close()

    def close(self) -> None:
        if self._workers:
            self._workers.close()


def stream_from(dataset: Any, opt: Mapping[str, Any], steps_done: int, position: int | None) -> TrainingStream:
    """The rest of the run that `opt` describes. Without `position`, every step so far is taken to have followed it."""
    section, total, processes = opt["datasets"]["train"], int(opt["train"]["total_iter"]), opt["world_size"]
    stages = stages_of(section)
    batches = Batches(dataset, Share(stages[0].batch, opt["rank"], processes), opt["manual_seed"])
    if position is None:
        batches.follow(stages, 1, 0)
        position = batches.positions(0, steps_done + 1)[-1][-1]
    batches.follow(stages, steps_done + 1, position)

    logger.info(f"Training on {len(dataset)} images, {stages[0].batch * processes} a step, for {total} steps.")
    for stage in stages if len(stages) > 1 else []:
        crops = f"crops of {stage.crop[0]}×{stage.crop[1]}" if stage.crop else "images"
        logger.info(f"From step {stage.first_step}: {stage.batch * processes} {crops} a step.")
    workers, laps = section["num_worker_per_gpu"], section["dataset_enlarge_ratio"]
    return TrainingStream(batches, position, total - steps_done, workers, laps, pin=bool(opt["num_gpu"]))


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(size)
