"""The one loop: follow the path and pause at every checkpoint."""

from collections.abc import Iterator
from math import inf

from earlyfit._core.runs import Point
from earlyfit._core.steppers import Stepper


def follow(
    stepper: Stepper, end: float, growth: float, max_evaluations: float = inf
) -> Iterator[Point]:
    """Advance to the time ``end``, multiplying the time by ``growth`` at each checkpoint.

    The caller judges each point, and ends the run by asking for no more. If the iterator ends
    with ``stepper.time`` short of ``stepper.reachable(end)``, the evaluations ran out.
    """
    end = stepper.reachable(end) if end < inf else end
    while stepper.time < end:
        wanted = max(stepper.time * growth, stepper.time + stepper.first_step)
        time = min(stepper.reachable(wanted), end)
        if not stepper.advance(time, max_evaluations - stepper.n_evaluations):
            return
        yield stepper.point
