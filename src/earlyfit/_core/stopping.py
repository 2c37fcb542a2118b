"""When to end a run, and where on it to stop: pure functions of the curves so far."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

_SETTLED = 4.0  # factors of e by which the slowest direction must have decayed


class Ending(StrEnum):
    """Why a run ended."""

    INTERPOLATED = "interpolated"
    OVERFITTING = "overfitting"
    CONVERGED = "converged"
    PRECISION = "precision"
    TIME = "time"
    CALLBACK = "callback"
    MAX_ITER = "max_iter"


@dataclass
class Curves:
    """Losses at each checkpoint from time 0. ``training`` is the mean over the judged runs."""

    times: list[float] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    held_out: list[float] = field(default_factory=list)
    standard_errors: list[float] = field(default_factory=list)

    def ago(self, doublings: int) -> int:
        """Return the last checkpoint at least so many doublings of time before the newest."""
        return bisect_right(self.times, self.times[-1] / 2**doublings * 1.001) - 1

    def stalled(self, doublings: int) -> bool:
        """Say whether the held-out loss has gained nothing that matters in so many doublings."""
        then, best = self.ago(doublings), min(self.held_out)
        tolerance = 0.004 * best + 0.0005 * self.held_out[0]
        return then > 0 and min(self.held_out[: then + 1]) <= best + tolerance


def ending(
    curves: Curves, slowest_rate: Callable[[], float], *, can_see_to_the_end: bool
) -> Ending | None:
    """Return why no later time can be expected to do better, or None to go on.

    A flat or rising held-out loss is never reason enough: it is what loud noise directions cause
    before a quiet signal is reached. ``slowest_rate`` returns the decay rate of the slowest
    direction, and is called only when needed. ``can_see_to_the_end`` says that further steps
    stay cheap however stiff the problem, so there is no call to take any risk.
    """
    if not curves.stalled(1):
        return None
    training, held_out = curves.training, curves.held_out
    best = min(held_out)
    if training[-1] < best / 4 or best < held_out[0] / 200:
        return Ending.INTERPOLATED
    drop = training[curves.ago(1)] - training[-1]
    has_skill = best < held_out[0] - 2 * curves.standard_errors[held_out.index(best)]
    if has_skill and held_out[-1] > held_out[curves.ago(1)] > best:
        if training[-1] < best / 2:
            return Ending.OVERFITTING
        # Before a gap in the spectrum the training loss levels off. Here it does not.
        earlier_drop = training[curves.ago(3)] - training[curves.ago(2)]
        if not can_see_to_the_end and curves.stalled(3) and drop > 0.7 * earlier_drop:
            return Ending.OVERFITTING
    if drop < 0.005 * training[-1] and curves.times[-1] * slowest_rate() > _SETTLED:
        return Ending.CONVERGED
    return None


def is_beaten(challenger: Curves, leader: Curves) -> bool:
    """Say whether a run is clearly behind a finished one, and can be dropped.

    Runs on different scalings share no clock, so they are compared at equal training loss: the
    one that then does worse on held-out rows has spent more of its fit on noise.
    """
    training, best = challenger.training[-1], min(leader.held_out)
    fitted = (leader.training[0] - training) / max(leader.training[0] - best, 1e-300)
    if fitted < 0.5 or min(challenger.held_out) <= best:
        return False
    leader_then = np.interp(training, leader.training[::-1], leader.held_out[::-1])
    return bool(min(challenger.held_out) > 1.05 * leader_then)


def chosen_checkpoint(curves: Curves, *, one_standard_error: bool) -> int:
    """Return the checkpoint of least held-out loss, or the earliest within one error of it."""
    best = int(np.argmin(curves.held_out))
    limit = curves.held_out[best] + one_standard_error * curves.standard_errors[best]
    return next(index for index, loss in enumerate(curves.held_out) if loss <= limit)
