"""The bare path of gradient descent: no intercept, scaling, folds or temperature."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.validation import check_X_y

from earlyfit._core.loop import follow
from earlyfit._core.losses import Exponential, Logistic, Loss, Squared
from earlyfit._core.runs import Runs
from earlyfit._core.steppers import STEPPERS
from earlyfit._design.choice import cheapest_design, rows_design
from earlyfit._design.columns import Columns
from earlyfit._design.spectrum import Spectrum
from earlyfit._design.threads import block_threads
from earlyfit._typing import Array, Matrix
from earlyfit._validation import MATRIX_CHECKS, canonical

LOSSES: dict[str, type[Loss]] = {
    "logistic": Logistic,
    "exponential": Exponential,
    "squared": Squared,
}


@dataclass(frozen=True)
class GradientPath:
    """Points on a path: ``coef[i]`` and ``loss[i]`` are at ``times[i]``.

    ``n_iter`` counts gradient evaluations. ``stopped`` says whether ``until`` ended the path.
    """

    times: Array
    coef: Array
    loss: Array
    n_iter: int
    stopped: bool


@validate_params(
    {
        "X": ["array-like", "sparse matrix"],
        "y": ["array-like"],
        "loss": [StrOptions(set(LOSSES))],
        "method": [StrOptions(set(STEPPERS))],
        "step_size": [Interval(Real, 0, None, closed="neither"), None],
        "growth": [Interval(Real, 1, 2, closed="right")],
        "until": [callable, None],
    },
    prefer_skip_nested_validation=True,
)
def gradient_path(
    X: Matrix,
    y: ArrayLike,
    *,
    times: ArrayLike,
    loss: str = "logistic",
    method: str = "chebyshev",
    step_size: float | None = None,
    growth: float = 1.25,
    start: ArrayLike | None = None,
    until: Callable[[float, Array, float], bool] | None = None,
) -> GradientPath:
    """Follow ``w ← w - η∇f(w)``, and return w at the given times τ = ηt.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,)
        Any two labels, of which the larger is +1, or only -1 or +1. For the squared loss,
        numbers, in one column or several.
    times : array of shape (n_times,)
        Rising, and not negative. "gd" rounds each to a whole number of steps.
    loss : {"logistic", "exponential", "squared"}, default="logistic"
        The mean of ``ln(1 + exp(-y x'w))``, the sum of ``exp(-y x'w)``, or half the mean of
        ``(x'w - y)²``.
    method : {"chebyshev", "gd"}, default="chebyshev"
        "gd" is the textbook loop, and takes τ/η gradients. "chebyshev" follows its limit for
        small η, to first order, with about the square root of that.
    step_size : float, optional
        η for "gd", by default 1 / curvature. The first and least step for "chebyshev".
    growth : float, default=1.25
        Each step of "chebyshev" multiplies the time by this. Its error is in proportion to
        ``growth - 1``.
    start : array shaped like ``coef[0]``, optional
        Zero by default.
    until : callable, optional
        ``until(time, coef, loss)`` is asked at the start and after every step. When it returns
        True the path ends, with that point as its last.

    Returns
    -------
    GradientPath
        With ``coef`` of shape (n_times, n_features), or (n_times, n_targets, n_features).

    Examples
    --------
    >>> path = gradient_path([[1.0], [-1.0]], [1, -1], method="gd", step_size=1.0, times=[0, 1])
    >>> path.coef.tolist()
    [[0.0], [0.5]]
    """
    X, targets = check_X_y(X, y, multi_output=loss == "squared", **MATRIX_CHECKS)
    X, wanted = canonical(X), checked_times(times)
    shape = (*targets.shape[1:], X.shape[1])
    targets = loss_targets(targets, loss)
    n_rows, n_outputs = X.shape[0], int(np.prod(shape[:-1]))

    columns = Columns.measure(X, np.ones(n_rows), centred=False)
    scaling = columns.as_given()
    # The Gram form pays for each look at the coefficients with a product with X.
    design = (
        rows_design(columns, scaling) if until else cheapest_design(columns, scaling, n_outputs)
    )
    origin = np.zeros((n_outputs, X.shape[1]), X.dtype)
    if start is not None:
        origin = _checked_start(start, shape, X.dtype).reshape(origin.shape)
    weights = np.full((1, n_rows), 1.0 if loss == "exponential" else 1 / n_rows)
    offsets = None if start is None else (X @ origin.T).T
    runs = Runs(design, LOSSES[loss], targets, weights, offsets=offsets)

    with block_threads(design.n_entries):
        stepper = STEPPERS[method](
            runs,
            Spectrum(design),
            np.zeros((1, n_outputs, design.size + 1), design.dtype),
            fit_intercept=False,
            step_size=step_size and step_size * design.time_unit,
        )
        if method == "gd":
            growth = 1 if until else 2
        elif step_size is None:
            stepper.first_step *= growth - 1

        def coefficients(parameters: Array) -> Array:
            return (origin + design.linear_model(parameters)[0]).reshape(-1, *shape)

        def must_stop(point: Any) -> bool:
            time = stepper.time / design.time_unit
            return bool(until and until(time, coefficients(point.parameters)[0], point.loss[0]))

        points, reached = [], []
        stopped = must_stop(stepper.point)
        for time in wanted * design.time_unit:
            stopped = stopped or any(map(must_stop, follow(stepper, time, growth)))
            points.append((stepper.point.parameters[0], stepper.point.loss[0]))
            reached.append(stepper.time / design.time_unit)
            if stopped:
                break
    asked = wanted[: len(reached)]
    parameters, losses = map(np.array, zip(*points, strict=True))
    return GradientPath(
        times=np.where(np.isclose(reached, asked, rtol=1e-12, atol=0), asked, reached),
        coef=coefficients(parameters),
        loss=losses,
        n_iter=stepper.n_evaluations,
        stopped=stopped,
    )


def checked_times(times: ArrayLike) -> Array:
    """Return the times as a rising vector."""
    vector = check_array(np.atleast_1d(times), ensure_2d=False, dtype="f8", input_name="times")
    if vector.ndim != 1 or vector[0] < 0 or (np.diff(vector) < 0).any():
        raise ValueError("times must be a list of times of 0 or more, in rising order.")
    return vector


def loss_targets(y: Array, loss: str) -> Array:
    """Return signs for a classification loss, or ``(outputs, rows)`` for the squared loss."""
    if loss == "squared":
        return np.ascontiguousarray(y.reshape(len(y), -1).T, np.float64)
    labels = np.unique(y)
    if len(labels) == 2:
        return np.where(y == labels[1], 1.0, -1.0)
    if labels.tolist() in ([1], [-1]):
        return y.astype(np.float64)
    raise ValueError(
        f"The {loss} loss needs two classes, but y has {len(labels)}. For more, use "
        "EarlyStopClassifier; for numbers, use loss='squared'."
    )


def _checked_start(start: ArrayLike, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    checked = check_array(start, ensure_2d=False, dtype=dtype, input_name="start")
    if checked.shape != shape:
        raise ValueError(f"start has shape {checked.shape}. Give it the shape {shape}.")
    return checked
