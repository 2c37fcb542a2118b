"""What a check returns, and what it raises when its theorem does not apply."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from earlyfit._typing import Array

# Ten times the default tolerance of the flow and of the max-margin solver.
SOLVER_ERROR = 1e-5


class HypothesisError(ValueError):
    """A theorem does not apply. ``hypothesis`` is the first of its assumptions that fails."""

    def __init__(self, hypothesis: str, remedy: str) -> None:
        super().__init__(hypothesis, remedy)
        self.hypothesis = hypothesis

    def __str__(self) -> str:
        return "The hypothesis '{}' fails. {}".format(*self.args)


def require(met: object, hypothesis: str, remedy: str) -> None:
    """Raise a `HypothesisError` unless ``met``."""
    if not met:
        raise HypothesisError(hypothesis, remedy)


@dataclass(frozen=True)
class Inequality:
    """The claim ``left[i] ≤ right[i]`` at ``times[i]``, give or take numerical ``allowance[i]``."""

    times: Array
    left: Array
    right: Array
    allowance: Array

    @property
    def holds(self) -> Array:
        """Whether the claim is true, at each time."""
        return self.left <= self.right + self.allowance


def at_most(
    times: Array,
    left: ArrayLike,
    right: ArrayLike,
    *,
    relative: float | Array = SOLVER_ERROR,
    absolute: float | Array = 0.0,
) -> Inequality:
    """State ``left ≤ right`` at each time. Either side may be a constant."""
    _, left, right = (side.astype(np.float64) for side in np.broadcast_arrays(times, left, right))
    return Inequality(times, left, right, absolute + relative * np.minimum(abs(left), abs(right)))


class Check(dict[str, Inequality]):
    """The inequalities of one theorem, by name. It is true if all hold at all their times."""

    @property
    def broken(self) -> list[str]:
        """The names of those that fail at some time."""
        return [name for name, inequality in self.items() if not inequality.holds.all()]

    def __bool__(self) -> bool:
        return not self.broken

    def __repr__(self) -> str:
        lines = (
            f"{name}: holds at {each.holds.sum()} of {len(each.times)} times"
            if len(each.times)
            else f"{name}: not tested, as it applies at none of the path's times"
            for name, each in self.items()
        )
        return "\n".join(lines)
