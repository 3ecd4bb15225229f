"""The learning rate, as a function of the step alone, so that resuming and extending need no state."""

import math
from bisect import bisect_left
from itertools import accumulate

from ..runs.settings import TrainSettings


def learning_rate(step: int, settings: TrainSettings, peak: float) -> float:
    """Return the learning rate of `step`, counted from 1. Without a warm-up, it equals BasicSR's.

    It never exceeds `peak`. All groups share one `eta_min`, so a group whose `lr` lies below that keeps its `lr`.
    """
    return min(_scheduled(step, settings, peak), peak)


def _scheduled(step: int, settings: TrainSettings, peak: float) -> float:
    schedule, warm_up, total = settings.scheduler, max(settings.warmup_iter, 1), settings.total_iter
    if step <= warm_up:
        return peak * step / warm_up
    if schedule.type == "ConstantThenLinearLR":
        falling = min((total + 1 - step) / (total * (schedule.decay_share or 0.5)), 1)
        return schedule.eta_min + (peak - schedule.eta_min) * falling
    if schedule.milestones:
        restarts = zip(schedule.restarts or [0], schedule.restart_weights or [1], strict=True)
        start, weight = max((restart for restart in restarts if restart[0] < step), default=(-1, 1))
        return peak * weight * schedule.gamma ** sum(start < milestone < step for milestone in schedule.milestones)

    ends = list(accumulate(schedule.periods)) or [0]
    ends[-1] = max(ends[-1], total)
    period = min(bisect_left(ends, step - 1), len(ends) - 1)
    start = max(ends[period - 1] if period else 0, warm_up - 1)
    weight = schedule.restart_weights[period] if schedule.restart_weights else 1
    cosine = (1 + math.cos(math.pi * (step - 1 - start) / (ends[period] - start))) / 2
    lowest = schedule.eta_mins[period] if schedule.eta_mins else schedule.eta_min
    return lowest + weight * (peak - lowest) * cosine
