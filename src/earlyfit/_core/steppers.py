"""Two ways to move the runs forward in time: plain descent and Chebyshev steps.

Times here are those of the normalised design.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat

import numpy as np

from earlyfit._core.metric import Metric, Slowing
from earlyfit._core.runs import Point, Runs, inner
from earlyfit._design.spectrum import Spectrum
from earlyfit._typing import Array

_CURVATURE_SAFETY = 1.3
_STAGE_REACH = 0.96  # s stages are stable for hβ up to a little more than this times s²
# A slowed direction still decays by this many factors of e within the step.
_SETTLING = 6.0
_LOSS_TOLERANCE = 1e-4


class Stepper(ABC):
    """The state of the runs on their way along the path.

    Attributes
    ----------
    point : Point
        Where the runs are.
    time : float
    n_evaluations : int
        The gradients used so far.
    first_step : float
    """

    point: Point
    first_step: float

    def __init__(self, runs: Runs, spectrum: Spectrum, *, fit_intercept: bool) -> None:
        self.runs = runs
        self.spectrum = spectrum
        self.time = 0.0
        self.n_evaluations = 0
        # The intercept moves as fast as the top direction, so it adds no stiffness.
        self._intercept_rate = spectrum.top * fit_intercept

    def reachable(self, time: float) -> float:
        """Return the nearest time at which the stepper can stop."""
        return time

    @abstractmethod
    def advance(self, time: float, budget: float) -> bool:
        """Move towards ``time`` with at most ``budget`` gradients, and say whether it moved."""

    def _run_stages(self, metric: Metric, stages: Iterable[tuple[Array, Array]]) -> Array:
        """Repeat ``move = momentum * move - rate * P∇f`` and ``w += move``, and return w."""
        parameters, move = self.point.parameters.copy(), None
        for momentum, rate in stages:
            gradient = self.point.gradient.copy() if move is None else self.runs.gradient(parameters)
            change = metric.apply(gradient)
            change *= rate
            if move is not None:
                move *= momentum
                change += move
            move = change
            parameters -= move
            self.n_evaluations += 1
        return parameters


class Descent(Stepper):
    """Gradient descent with a fixed step, iterate for iterate.

    The default step is 1/β, for β a bound on the curvature of every run.
    """

    def __init__(
        self,
        runs: Runs,
        spectrum: Spectrum,
        start: Array,
        *,
        fit_intercept: bool,
        step_size: float | None,
    ) -> None:
        super().__init__(runs, spectrum, fit_intercept=fit_intercept)
        self.point = runs.survey(start)
        # Two classes are a row's worst case, however many there are.
        curvature = runs.loss.curvature_at_zero(min(start.shape[1], 2))
        crowding = float((runs.weights / runs.design.weights).max())
        self.first_step = step_size or 1 / (curvature * crowding * (spectrum.accurate_top or 1))

    def reachable(self, time: float) -> float:
        return round(time / self.first_step) * self.first_step

    def advance(self, time: float, budget: float) -> bool:
        n_steps = int(min(round((time - self.time) / self.first_step), budget))
        if n_steps == 0:
            return False
        stage = np.array(0.0), np.array(self.first_step, self.runs.design.dtype)
        metric = Metric(np.array(self._intercept_rate))
        with np.errstate(over="ignore", invalid="ignore"):
            point = self.runs.survey(self._run_stages(metric, repeat(stage, n_steps)))
        if not np.isfinite(point.loss).all():
            raise ValueError("Gradient descent diverged. Use a smaller step_size, or the default.")
        self.point, self.time = point, self.n_evaluations * self.first_step
        return True


class Chebyshev(Stepper):
    """First-order Runge-Kutta-Chebyshev steps along the gradient flow.

    A step of s gradients covers about s²/β of time. Each run measures its own curvature β, by one
    power iteration per step, and takes its own number of stages; a run that needs fewer than the
    others stands still for the rest. So nothing in a run depends on any other run.
    """

    def __init__(
        self,
        runs: Runs,
        spectrum: Spectrum,
        start: Array,
        *,
        fit_intercept: bool,
        step_size: float | None,
    ) -> None:
        super().__init__(runs, spectrum, fit_intercept=fit_intercept)
        n_runs, n_outputs, _ = start.shape
        direction = np.append(spectrum.top_vector, 0.5 * self._intercept_rate**0.5)
        self._probe = np.empty_like(start)
        self._probe[:] = np.cos(2.4 * np.arange(n_outputs))[:, None] * direction
        self.point = runs.survey(start, self._probe)
        curvature = runs.loss.curvature_at_zero(n_outputs) * runs.total_weight[0]
        self.first_step = step_size or 1 / (curvature * (spectrum.top or 1))
        self._rounding = np.finfo(start.dtype).eps * self.point.loss
        self._tiers = np.zeros(n_runs, np.intp)
        # For each tier, the stages per step past which the next basis is worth its cost.
        self._stage_limits = np.array([4 + rank**0.5 / 2 for rank in spectrum.ranks] + [np.inf])

    def advance(self, time: float, budget: float) -> bool:
        step = time - self.time
        metric = self._metric(step)
        curvature = self._power_iteration(metric)
        reach = step * _CURVATURE_SAFETY * curvature
        n_stages = np.ceil(np.sqrt(np.maximum(reach / _STAGE_REACH - 0.4, 1)))
        n_pieces = np.ones_like(n_stages)
        ceiling = self.point.loss * (1 + _LOSS_TOLERANCE) + self._rounding
        while (cost := (n_stages * n_pieces).max()) <= budget:
            budget -= cost
            stages = _schedule(step, n_stages, n_pieces, self.runs.design.dtype)
            with np.errstate(over="ignore", invalid="ignore"):
                point = self.runs.survey(self._run_stages(metric, stages), self._probe)
            unstable = ~(point.loss <= ceiling)
            if not unstable.any():
                self.point, self.time = point, time
                self._tiers += n_stages > self._stage_limits[self._tiers]
                return True
            # The flow never raises the loss, so the curvature was larger than measured.
            n_pieces[unstable] *= 2
        return False

    def _metric(self, step: float) -> Metric:
        """Return P for this step. A run of tier t uses the t-th basis, or none if t is 0."""
        rates = np.full(len(self._tiers), self._intercept_rate)
        slowings = []
        for tier in sorted(set(self._tiers.tolist()) - {0}):
            basis = self.spectrum.basis(self.spectrum.ranks[tier - 1])
            wanted = _SETTLING / np.maximum(step * self.point.softness, 1e-300)
            ceilings = np.where(self._tiers == tier, np.maximum(wanted, basis.rest), 1.0)
            rates = np.minimum(rates, ceilings)
            if ceilings.min() < basis.values[0]:
                slowings.append(Slowing.below(basis, ceilings))
        return Metric(rates[:, None], tuple(slowings))

    def _power_iteration(self, metric: Metric) -> Array:
        """Return each run's top eigenvalue of PH, from below, and improve the probe v."""
        bent = self.point.bent_probe
        probe = metric.apply(bent.copy())
        square = inner(self.runs.design.dual(bent[..., :-1]), probe[..., :-1]).astype(np.float64)
        square += np.vecdot(bent[..., -1], probe[..., -1])
        alive = np.minimum(square, self.point.probe_curvature) > 1e-30
        curvature = np.divide(square, self.point.probe_curvature, np.zeros_like(square), where=alive)
        length = np.sqrt(square * curvature, np.ones_like(square), where=alive)
        probe *= (1 / length).astype(probe.dtype)[:, None, None]
        self._probe = probe if alive.all() else np.where(alive[:, None, None], probe, self._probe)
        return curvature


def _schedule(
    step: float, n_stages: Array, n_pieces: Array, dtype: np.dtype[np.floating]
) -> Iterable[tuple[Array, Array]]:
    """Return each stage's momenta and rates, when run r cuts the step into ``n_pieces[r]``."""
    plans = (n_stages + 1j * n_pieces).tolist()
    table = np.zeros((2, int((n_stages * n_pieces).max()), len(plans), 1, 1))
    for plan in set(plans):
        stages, pieces = int(plan.real), int(plan.imag)
        column = np.tile(_coefficients(stages), pieces) * [[1], [step / pieces]]
        table[:, : stages * pieces, [plan == other for other in plans], 0, 0] = column[..., None]
    momenta, rates = table.astype(dtype)
    return zip(momenta, rates, strict=True)


@lru_cache(maxsize=64)
def _coefficients(n_stages: int) -> Array:
    """Return the momentum and the rate of each stage of a step of length 1.

    On a quadratic of curvature λ the step multiplies the error by T(ω₀ - ω₁λ) / T(ω₀), where T is
    the Chebyshev polynomial of that degree, ω₀ = 1 + 2/s² and ω₁ = T(ω₀) / T'(ω₀).
    """
    omega_0 = 1 + 2 / n_stages**2
    angle = np.arccosh(omega_0)
    chebyshev = np.cosh(angle * np.arange(n_stages + 1))
    omega_1 = np.sinh(angle) / (n_stages * np.tanh(n_stages * angle))
    ratios = 2 * chebyshev[:-1] / chebyshev[1:]
    ratios[0] /= 2
    return np.array([omega_0 * ratios - 1, omega_1 * ratios])


STEPPERS: dict[str, type[Descent] | type[Chebyshev]] = {"gd": Descent, "chebyshev": Chebyshev}
