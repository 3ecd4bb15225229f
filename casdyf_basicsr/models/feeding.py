"""From what the loader gives to the batches of a step."""

from collections.abc import Mapping

from ..data.batch import Batch
from ..data.settings import LoaderSettings
from ..data.stream import FailedBatch
from ..utils.errors import CasdyfError
from .normalisation import in_unit_range


def batches_by_set(data: Batch, sets: Mapping[str, LoaderSettings]) -> dict[str, Batch]:
    """Return each training set's batch, with `lq` and `gt` in [0, 1].

    The loader gives the batch of `train`, and adds each further set's under its key.
    """
    if isinstance(data, FailedBatch):
        raise data.error
    batches = {"train": {name: value for name, value in data.items() if name not in sets}}
    batches |= {key: dict(data[key]) for key in sets if key != "train"}
    for key, batch in batches.items():
        for side in batch.keys() & {"lq", "gt"}:
            batch[side] = in_unit_range(batch[side], dict(sets[key]))
    return batches


def joined_sets(batches: Mapping[str, Batch], sets: Mapping[str, LoaderSettings], must_all_join: bool) -> list[str]:
    """Return the keys of the sets whose pairs go through the network together, as `batch["lq"]` and `batch["gt"]`."""
    joined = []
    for key, batch in batches.items():
        is_paired = key == "train" or {"lq", "gt"} <= batch.keys()
        if is_paired and sets[key].join is not False:
            joined.append(key)
        elif must_all_join:
            raise CasdyfError(f"datasets.{key} joins no batch, so it needs compute_losses of your own.")
    return joined
