"""Slow the directions that have long since settled, so that they stop limiting the step.

Directions of large variance make descent stiff: they reach their optimum early, and from then on
only force small steps. Following ``dw/dτ = -P∇f``, where P brings their variance down to a
ceiling at which they still settle many times within a step, leaves the other directions' path
all but unchanged. P comes from X alone, so it carries no label from one run to another.
"""

from dataclasses import dataclass

import numpy as np

from earlyfit._design.spectrum import Basis
from earlyfit._typing import Array


@dataclass(frozen=True)
class Slowing:
    """Take the share ``removed[run, 0, i]`` out of a gradient along eigenvector i."""

    vectors: Array
    duals: Array
    removed: Array

    @classmethod
    def below(cls, basis: Basis, ceilings: Array) -> "Slowing":
        """Bring the eigenvalues down to each run's ceiling."""
        count = np.count_nonzero(basis.values > ceilings.min())
        removed = np.maximum(1 - ceilings[:, None, None] / basis.values[:count], 0)
        return cls(basis.vectors[:count], basis.duals[:count], removed)


@dataclass(frozen=True)
class Metric:
    """The matrix P: a rate for each run's intercept, and slowings of the weights."""

    intercept_rates: Array
    slowings: tuple[Slowing, ...] = ()

    def apply(self, gradient: Array) -> Array:
        """Overwrite ``gradient`` with P times it, and return it."""
        gradient[..., -1] *= self.intercept_rates
        for slowing in self.slowings:
            # In float64: what is left of a loud direction may be 1e-12 of what was there.
            flat = gradient.reshape(-1, gradient.shape[-1])[:, :-1].astype(np.float64)
            along = (flat @ slowing.duals.T).reshape(*gradient.shape[:2], -1) * slowing.removed
            flat -= along.reshape(len(flat), -1) @ slowing.vectors
            gradient[..., :-1] = flat.reshape(*gradient.shape[:2], -1)
        return gradient
