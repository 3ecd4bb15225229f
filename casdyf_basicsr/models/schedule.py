"""The learning rate, as a function of the step alone, so that resuming and extending need no state."""

import logging
import math
from bisect import bisect_left
from itertools import accumulate

from .settings import ScheduleSettings, TrainSettings

logger = logging.getLogger("basicsr")


def learning_rate(step: int, settings: TrainSettings, peak: float) -> float:
    """Return the learning rate of `step`, counted from 1. Without a warm-up, it equals BasicSR's.

    It never exceeds `peak`. All groups share one `eta_min`, so a group whose `lr` lies below that keeps its `lr`.
    """
    return min(_scheduled(step, settings, peak), peak)


def warn_of_flat_schedule(schedule: ScheduleSettings, peak: float, at: str) -> None:
    """Say so if `peak`, an `lr` of the optimiser `at`, lies below where the schedule ends."""
    if peak < schedule.highest_final_rate:
        logger.warning(
            f"{at} has an lr of {peak:g}, so that rate stays constant, and does not rise to "
            f"train.scheduler's eta_min of {schedule.highest_final_rate:g}. To have it fall, lower eta_min."
        )


def _scheduled(step: int, settings: TrainSettings, peak: float) -> float:
    schedule = settings.scheduler
    warm_up = max(settings.warmup_iter, 1)
    if step <= warm_up:
        return peak * step / warm_up
    if schedule.type == "ConstantThenLinearLR":
        return _constant_then_linear(step, schedule, settings.total_iter, peak)
    if schedule.milestones:
        return _multi_step(step, schedule, peak)
    return _cosine(step, schedule, warm_up, settings.total_iter, peak)


def _constant_then_linear(step: int, schedule: ScheduleSettings, total: int, peak: float) -> float:
    falling_steps = total * (schedule.decay_share or 0.5)
    share_left = min((total + 1 - step) / falling_steps, 1)
    return schedule.eta_min + (peak - schedule.eta_min) * share_left


def _multi_step(step: int, schedule: ScheduleSettings, peak: float) -> float:
    restarts = zip(schedule.restarts or [0], schedule.restart_weights or [1], strict=True)
    start, weight = max(((start, weight) for start, weight in restarts if start < step), default=(-1, 1))
    milestones_passed = sum(start < milestone < step for milestone in schedule.milestones)
    return peak * weight * schedule.gamma**milestones_passed


def _cosine(step: int, schedule: ScheduleSettings, warm_up: int, total: int, peak: float) -> float:
    ends = list(accumulate(schedule.periods)) or [0]
    ends[-1] = max(ends[-1], total)
    period = min(bisect_left(ends, step - 1), len(ends) - 1)
    start = max(ends[period - 1] if period else 0, warm_up - 1)
    weight = schedule.restart_weights[period] if schedule.restart_weights else 1
    lowest = schedule.eta_mins[period] if schedule.eta_mins else schedule.eta_min
    cosine = (1 + math.cos(math.pi * (step - 1 - start) / (ends[period] - start))) / 2
    return lowest + weight * (peak - lowest) * cosine
