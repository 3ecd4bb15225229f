"""Scoring a data set, shared out over the ranks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..images import Photo, to_array, write_photo
from ..inference.restorer import NonFiniteError, Restorer
from ..metrics.scoring import Scores, score, usable_metrics
from ..metrics.settings import ValidationSettings
from ..runs.stopping import StopRequest
from ..utils import ranks
from ..utils.errors import CasdyfError
from ..utils.progress import track


@dataclass
class Validation:
    restorer: Restorer
    settings: ValidationSettings
    training: bool
    picture_folder: Path | None

    def run(self, dataset: Any, stop: StopRequest) -> list[tuple[str, Scores]]:
        """Each image's path and scores, in the set's order on every rank. Short only if some rank set `stop`."""
        indices: Iterable[int] = range(ranks.rank(), len(dataset), ranks.world_size())
        if self.settings.pbar and ranks.rank() == 0:
            indices = track(indices, dataset.opt["name"])
        rows = {}
        try:
            for index in indices:
                if stop.reason is not None:
                    break
                rows[index] = self._score(dataset[index], index)
        except CasdyfError as error:
            stop.reason = error
        gathered = {index: row for share in ranks.gather(rows) for index, row in share.items()}
        return [gathered[index] for index in sorted(gathered)]

    def _score(self, item: dict[str, Any], index: int) -> tuple[str, Scores]:
        path, clear = item.get("lq_path", str(index)), item.get("gt")
        metrics = usable_metrics(self.settings.metrics, clear is not None)
        try:
            result = self.restorer(item["lq"][None])[0]
        except CasdyfError as error:
            if self.training and isinstance(error, NonFiniteError):  # BatchNorm's statistics may yet settle
                return path, dict.fromkeys(metrics, math.nan)
            raise CasdyfError(f"{path}: {error}") from error
        if self.picture_folder is not None and (not self.training or index < self.settings.max_saved_images):
            stem = item["result_name"].removesuffix(".png") if "result_name" in item else Path(path).stem
            suffix = f"_{self.settings.suffix}" if self.settings.suffix else ""
            write_photo(self.picture_folder / f"{stem}{suffix}.png", Photo(to_array(result)))
        return path, score(result, clear, metrics, path)
