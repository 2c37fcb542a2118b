"""Descent finds the shortest least-squares solution, whose error peaks where it first fits."""

import numpy as np
from matplotlib.axes import Axes

from earlyfit import MinNormRegressor, gradient_path
from earlyfit._lab.outcome import BOUND, TIME, Outcome, panel, panels, require_wide
from earlyfit._typing import Array
from earlyfit.theory import double_descent

_NOISE = 0.5
_REPEATS = 60
_INPUTS = 10  # of the random features
_TEST_ROWS = 500


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n + 2, d)
    rng = np.random.default_rng(seed)
    widths = np.unique([*np.linspace(1, d, 24), *(n * np.linspace(0.5, 1.5, 11))]).round()
    widths = np.unique(widths[widths <= d].astype(int))
    figure, (descent, linear, features) = panels(
        f"The minimum-norm solution X⁺y and double descent (n = {n}, noise {_NOISE})",
        panel(f"Descent from zero finds it (d = {d})", TIME, "|w − X⁺y| / |X⁺y|", "xy"),
        panel("Gaussian features", "features d", "E|X⁺y − w*|²", "y"),
        panel("Random ReLU features", "features d", "excess test error", "y"),
    )
    gaussian = np.array([[_gaussian(rng, n, width) for width in widths] for _ in range(_REPEATS)])
    relu = np.array([_random_features(rng, n, widths) for _ in range(_REPEATS)])
    curves = {
        **_draw_descent(descent, rng, n, d),
        "features": widths,
        "mean error": gaussian.mean(axis=0),
        "exact error": double_descent(n, widths, noise=_NOISE),
        "median error of random features": np.median(relu, axis=0),
    }
    every = np.arange(1, d + 1)
    linear.plot(widths, curves["mean error"], "o", markersize=4, label=f"mean of {_REPEATS} draws")
    linear.plot(every, double_descent(n, every, noise=_NOISE), label="exact", **BOUND)
    median = curves["median error of random features"]
    features.plot(widths, median, label=f"median of {_REPEATS} draws")
    quartiles = np.percentile(relu, [25, 75], axis=0)
    features.fill_between(widths, quartiles[0], quartiles[1], alpha=0.2, label="quartiles")
    for ax in (linear, features):
        ax.axvline(n, color="grey", linestyle=":", label="d = n")
    summary = {
        "final distance to the minimum norm": curves["distance from zero"][-1],
        "mean error at the most features": curves["mean error"][-1],
        "exact error at the most features": curves["exact error"][-1],
        "random features at the peak": int(widths[median.argmax()]),
    }
    return Outcome(figure, summary, curves)


def _draw_descent(ax: Axes, rng: np.random.Generator, n: int, d: int) -> dict[str, Array]:
    X, y = rng.standard_normal((n, d)), rng.standard_normal(n)
    shortest = MinNormRegressor().fit(X, y).coef_
    curves = {"time": np.geomspace(1e-3, 10 * n / np.linalg.svdvals(X)[-1] ** 2, 50)}
    for name, start in (("zero", None), ("a random start", rng.standard_normal(d) / d)):
        path = gradient_path(X, y, loss="squared", method="flow", times=curves["time"], start=start)
        distance = np.linalg.norm(path.coef - shortest, axis=1) / np.linalg.norm(shortest)
        ax.plot(path.times, distance, label=f"from {name}")
        curves[f"distance from {name}"] = distance
    return curves


def _gaussian(rng: np.random.Generator, n: int, d: int) -> float:
    X, truth = rng.standard_normal((n, d)), np.full(d, d**-0.5)
    y = X @ truth + _NOISE * rng.standard_normal(n)
    return np.square(MinNormRegressor().fit(X, y).coef_ - truth).sum()


def _random_features(rng: np.random.Generator, n: int, widths: Array) -> list[float]:
    X = rng.standard_normal((n + _TEST_ROWS, _INPUTS))
    hidden = np.maximum(X @ rng.standard_normal((_INPUTS, widths[-1])), 0)
    y = X[:n, 0] + _NOISE * rng.standard_normal(n)
    fits = (MinNormRegressor().fit(hidden[:n, :width], y).coef_ for width in widths)
    return [np.mean(np.square(hidden[n:, : len(w)] @ w - X[n:, 0])) for w in fits]
