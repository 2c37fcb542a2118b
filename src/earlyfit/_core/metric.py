"""Slow the directions that have long since settled, so that they stop limiting the step.

Directions of large curvature make descent stiff: they reach their optimum early, and from then on
only force small steps. Following ``dw/dτ = -P∇f``, where P brings their curvature down to a
ceiling at which they still settle many times within a step, leaves the path all but unchanged.

Each run climbs a ladder of remedies as its steps grow costly: none, then ever more eigenvectors
of the covariance, then its own Hessian. None of them carries a label from one run to another.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from earlyfit._core.runs import Point, Runs
from earlyfit._design.spectrum import Basis, Spectrum
from earlyfit._typing import Array

_SETTLING = 6.0  # factors of e by which a slowed direction still decays within a step
_LARGEST_HESSIAN = 400


class Metric(NamedTuple):
    """The matrix P: a rate for each run's intercept, then slowings that each work in place."""

    intercept_rates: Array
    slowings: tuple[Callable[[Array], None], ...] = ()

    def apply(self, gradient: Array) -> Array:
        """Overwrite ``gradient`` with P times it, and return it."""
        gradient[..., -1] *= self.intercept_rates
        for slow in self.slowings:
            slow(gradient)
        return gradient


class Ladder:
    """Keeps each run's rung, and builds the metric for a step."""

    def __init__(
        self, runs: Runs, spectrum: Spectrum, n_outputs: int, intercept_rate: float
    ) -> None:
        self._runs, self._spectrum, self._intercept_rate = runs, spectrum, intercept_rate
        self._rungs = np.zeros(len(runs.weights), np.intp)
        whole = runs.design.max_rank
        # The stages per step past which the next rung is worth what it costs.
        limits = [(6 if rank == whole else 12) + rank / 8 for rank in spectrum.ranks]
        size = n_outputs * (whole + 1)
        if whole in spectrum.ranks and size <= _LARGEST_HESSIAN:
            limits.append(7 + size / 6 + size**2 / 1500)
        self._limits = np.array([*limits, np.inf])

    def climb(self, n_stages: Array) -> bool:
        """Move up the runs whose step would take too many stages, and say whether any would."""
        costly = n_stages > self._limits[self._rungs]
        self._rungs += costly
        return bool(costly.any())

    def metric(self, point: Point, step: float) -> Metric:
        """Return P for a step of this length from this point."""
        ranks = self._spectrum.ranks
        rates = np.full(len(self._rungs), self._intercept_rate)
        slowings: list[Callable[[Array], None]] = []
        for rung in sorted(set(self._rungs.tolist()) - {0}):
            basis, on_rung = (
                self._spectrum.basis(ranks[min(rung, len(ranks)) - 1]),
                self._rungs == rung,
            )
            if rung > len(ranks):
                slowings.append(self._by_hessian(basis, np.flatnonzero(on_rung), point, step))
                continue
            # The softest curvature that is known to matter must still settle.
            wanted = _SETTLING / np.maximum(step * point.softness, 1e-300)
            ceilings = np.where(on_rung, np.maximum(wanted, basis.rest), 1.0)
            rates = np.minimum(rates, ceilings)
            if count := np.count_nonzero(basis.values > ceilings.min()):
                removed = np.maximum(1 - ceilings[:, None, None] / basis.values[:count], 0)
                slowings.append(
                    partial(_remove, basis.vectors[:count], basis.duals[:count], removed)
                )
        return Metric(rates[:, None], tuple(slowings))

    def _by_hessian(
        self, basis: Basis, chosen: Array, point: Point, step: float
    ) -> Callable[[Array], None]:
        """Return the slowing by ``(I + hH / settling)⁻¹``, worked out in the eigenbasis."""
        vectors, duals = np.zeros((2, len(basis.values) + 1, basis.vectors.shape[1] + 1))
        vectors[:-1, :-1], duals[:-1, :-1] = basis.vectors, basis.duals
        if self._intercept_rate:
            vectors[-1, -1], duals[-1, -1] = self._intercept_rate**0.5, self._intercept_rate**-0.5
        system = self._runs.hessians(point.parameters, chosen, vectors) * (step / _SETTLING)
        diagonal = np.arange(system.shape[1])
        # Rounding must not make it indefinite.
        system[:, diagonal, diagonal] *= 1 + 64 * float(np.finfo(point.parameters.dtype).eps)
        system[:, diagonal, diagonal] += 1
        inverse = np.linalg.inv(system)

        def slow(gradient: Array) -> None:
            own = gradient[chosen].astype(np.float64)
            along = own @ duals.T
            kept = (inverse @ along.reshape(len(chosen), -1, 1)).reshape(along.shape)
            gradient[chosen] = own - (along - kept) @ vectors

        return slow


def _remove(vectors: Array, duals: Array, removed: Array, gradient: Array) -> None:
    """Take the share ``removed[run, 0, i]`` out of the gradient along eigenvector i."""
    # In float64: what is left of a loud direction may be 1e-12 of what was there.
    flat = gradient.reshape(-1, gradient.shape[-1])[:, :-1].astype(np.float64)
    along = (flat @ duals.T).reshape(*gradient.shape[:2], -1) * removed
    flat -= along.reshape(len(flat), -1) @ vectors
    gradient[..., :-1] = flat.reshape(*gradient.shape[:2], -1)
