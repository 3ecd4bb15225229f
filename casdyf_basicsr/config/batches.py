"""Whether the network can train on the batches and crops that the options ask for."""

from collections.abc import Iterator
from typing import Any

from ..archs import Contract, declared
from ..data.stages import stage_at, stages_of, training_sets
from ..runs.settings import TrainSettings, wants_sync_batch_norm
from ..utils import ranks
from ..utils.checked import try_check
from ..utils.errors import Faults
from ..weights import architecture

Section = dict[str, Any]


def batch_faults(datasets: Section, train: Section, name: object, contract: Contract | None = None) -> Iterator[str]:
    """Yield each misfit. `datasets` are checked. Faults of `train` and the network's `name` are reported elsewhere.

    Pass the `contract` of a network that has been built, since most networks declare none.
    """
    given = {key: train[key] for key in ("micro_batches", "sync_batch_norm") if key in train}
    settings = try_check(TrainSettings, {"total_iter": 1, **given}, "train", Faults())
    settings = settings or TrainSettings.model_validate({"total_iter": 1})
    if contract is None:
        contract = Contract()
        with Faults().noted():
            contract = declared(architecture(name))
    sets, parts, world_size = training_sets(datasets), settings.micro_batches, ranks.announced_world_size()
    main = stages_of(sets["train"])
    synchronised = wants_sync_batch_norm(settings.sync_batch_norm, min(x.batch for x in main) // parts, world_size)
    for key, data in sets.items():
        batch_key = "mini_batch_sizes" if data.get("mini_batch_sizes") else "batch_size_per_gpu"
        crop_key = "gt_sizes" if data.get("gt_sizes") else "gt_size"
        may_join = data.get("join") is not False and data.get("dataroot_gt", True)
        for stage in stages_of(data):
            crop, beside = stage.crop or data.get("gt_size") or [], stage_at(main, stage.first_step)
            joins = key != "train" and may_join and crop == (beside.crop or sets["train"].get("gt_size"))
            together = max(stage.batch // parts, 1) * (world_size if synchronised else 1)
            if together < contract.least_batch and not (beside.frozen_batch_norm or joins):
                yield (
                    f"datasets.{key}.{batch_key}: {name} needs {contract.least_batch} or more images at a time (in "
                    "each of train.micro_batches, over the ranks that synchronise BatchNorm), or frozen_batch_norm. "
                    "To save memory, set train.recompute"
                )
            if stage.batch % parts:
                yield f"train.micro_batches: {parts} does not divide the batch of {stage.batch}"
            sides = list(crop) if isinstance(crop, list | tuple) else [crop]
            if not all(isinstance(side, int) for side in sides):
                yield f"datasets.{key}.{crop_key}: expected a whole number, not {crop!r}"
            elif not contract.trains_on(sides):
                yield (
                    f"datasets.{key}.{crop_key}: {name} trains on multiples of {contract.train_multiple}, "
                    f"from {contract.train_smallest} up, not {'×'.join(map(str, sides))}"
                )
