"""The gradient flow dw/dτ = -∇f(w) itself: in closed form, or from a stiff solver."""

import math
from functools import cached_property

import numpy as np
from scipy.integrate import LSODA
from scipy.special import exprel

from earlyfit._core.losses import Squared
from earlyfit._core.steppers import Stepper
from earlyfit._design.spectrum import Spectrum
from earlyfit._solvers.path_problem import PathProblem
from earlyfit._solvers.row_space import LARGEST_RANK, LATEST_TIME, RowSpaceRun
from earlyfit._typing import Array

_EPSILON = float(np.finfo(np.float64).eps)
_LOOSEST_TOL = 1e-4  # past this a step can overshoot into the exponential's wall
# A smooth path takes a few hundred at most, at the tightest tolerance.
_MOST_STEPS_PER_DOUBLING = 3000


class Flow(Stepper):
    """A stepper that can stop at any time, with no effect on the path."""

    runs: RowSpaceRun

    def __init__(self, run: RowSpaceRun) -> None:
        super().__init__(run, Spectrum(run.design), fit_intercept=False)
        with np.errstate(over="ignore", invalid="ignore"):
            self.point = run.survey(run.start)
        if not np.isfinite(self.point.loss).all():
            raise ValueError("The loss overflows at the start. Use a smaller start, or scale y.")
        # The design's rows have a mean square of 1, so this is about the Hessian's trace.
        at_zero = run.loss.curvature_at_zero(1) * run.total_weight[0]
        self.first_step = 1 / float(max(at_zero, run.row_curvatures(run.start).sum()))


class LinearFlow(Flow):
    """The flow on the squared loss: a direction of curvature h has gone 1 - exp(-τh) of its way."""

    def advance(self, time: float, budget: float) -> bool:
        self.point = self.runs.survey(self.runs.filtered(lambda h: time * exprel(-time * h)))
        self.time, self.n_evaluations = time, self.n_evaluations + 1
        return True


class StiffFlow(Flow):
    """The flow on any loss, by LSODA on the clock ln(1 + τ/τ₀).

    On separable data w grows like ln τ, so on that clock the far path is nearly straight.
    """

    def __init__(self, run: RowSpaceRun, tol: float) -> None:
        super().__init__(run)
        self._tol = min(tol, _LOOSEST_TOL)
        self._unit = self.first_step

    def advance(self, time: float, budget: float) -> bool:
        if time > LATEST_TIME:
            raise ValueError(
                f"The flow underflows after τ = {LATEST_TIME / self.runs.design.time_unit:.0e}. "
                "Use earlier times, or MaxMarginClassifier for the limit."
            )
        solver, clock = self._solver, math.log1p(time / self._unit)
        with np.errstate(over="ignore", invalid="ignore"):
            while solver.t < clock:
                self._double(clock)
        self.point = self.runs.survey(self.runs.parameters(solver.dense_output()(clock)))
        self.time = time
        return True

    def _double(self, clock: float) -> None:
        """Run to twice the time, or to ``clock`` if that is sooner."""
        solver = self._solver
        goal = min(clock, solver.t + math.log(2))
        for _ in range(_MOST_STEPS_PER_DOUBLING):
            solver.step()
            if solver.status == "failed" or not np.isfinite(solver.y).all():
                break
            if solver.t >= goal:
                return
        time = self._unit * math.expm1(solver.t) / self.runs.design.time_unit
        raise ValueError(
            f"Past τ = {time:.1e} rounding errors in the gradient outweigh tol={self._tol:g}. This "
            "happens when only some of the rows can be separated. Use earlier times, or raise tol."
        )

    @cached_property
    def _solver(self) -> LSODA:
        origin = np.zeros(self.runs.rank)
        first_move = self._unit * np.abs(self.runs.slope(origin)).max()
        return LSODA(
            self._velocity,
            0.0,
            origin,
            np.inf,
            first_step=self._tol,
            max_step=8.0,
            rtol=self._tol,
            atol=max(self._tol * first_move, 10 * _EPSILON),
            jac=self._jacobian,
        )

    def _velocity(self, clock: float, coordinates: Array) -> Array:
        self.n_evaluations += 1
        return self.runs.slope(coordinates) * (-self._unit * math.exp(clock))

    def _jacobian(self, clock: float, coordinates: Array) -> Array:
        return self.runs.hessian(coordinates) * (-self._unit * math.exp(clock))


def flow(problem: PathProblem, tol: float) -> Flow:
    """Return the flow's stepper for the problem's loss."""
    if min(problem.X.shape) > LARGEST_RANK:
        raise ValueError(
            "method='flow' factorises matrices as large as the shorter side of X, which must be "
            f"at most {LARGEST_RANK:,}, but X has shape {problem.X.shape}. Use method='chebyshev', "
            "which comes closer to the flow as growth nears 1."
        )
    run = RowSpaceRun(problem)
    return LinearFlow(run) if problem.loss is Squared else StiffFlow(run, tol)
