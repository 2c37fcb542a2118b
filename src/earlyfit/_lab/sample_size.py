"""Excess risk as the sample grows, for two stopping rules, tuned ridge and the maximum margin."""

import numpy as np
from sklearn.model_selection import KFold

from earlyfit import EarlyStopClassifier, MaxMarginClassifier, ridge_path
from earlyfit._lab.outcome import (
    SIGNAL_FEATURES,
    Outcome,
    panel,
    panels,
    power_law_model,
    require_wide,
)
from earlyfit._typing import Array
from earlyfit.theory import GaussianLogisticModel

_REPEATS = 8
_PENALTIES = np.geomspace(1, 1e-4, 13)
_NAMES = "EarlyStopClassifier", "oracle stop", "ridge, tuned on 5 folds", "maximum margin"


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    model, rng = power_law_model(d), np.random.default_rng(seed)
    sizes = np.unique(np.geomspace(max(20, n / 16), n, 5).round().astype(int))
    samples = [model.sample(n, rng) for _ in range(_REPEATS)]
    fits = np.array([[_fit_all(model, X[:m], y[:m]) for X, y in samples] for m in sizes])
    metrics = {"excess risk": model.excess_risk, "excess error": model.excess_error}
    figure, axes = panels(
        f"More data help only a regularised fit (d = {d}; mean and standard error of {_REPEATS})",
        *(panel(name.capitalize(), "training rows n", name, "xy") for name in metrics),
    )
    curves, summary = {"n": sizes}, {}
    for ax, (name, metric) in zip(axes, metrics.items(), strict=True):
        values = metric(fits.reshape(-1, d)).reshape(fits.shape[:-1])
        means, errors = values.mean(axis=1).T, values.std(axis=1, ddof=1).T / np.sqrt(_REPEATS)
        for label, mean, error in zip(_NAMES, means, errors, strict=True):
            ax.errorbar(sizes, mean, error, marker="o", markersize=4, capsize=2, label=label)
            curves[f"{name}, {label}"], curves[f"standard error of {name}, {label}"] = mean, error
            summary[f"final {name}, {label}"] = float(mean[-1])
        ax.set_xticks(sizes, map(str, sizes))
        ax.set_xticks([], minor=True)
    return Outcome(figure, summary, curves)


def _fit_all(model: GaussianLogisticModel, X: Array, y: Array) -> list[Array]:
    return [
        EarlyStopClassifier(fit_intercept=False).fit(X, y).coef_[0],
        model.oracle_stop(X, y, min(X.shape[1], SIGNAL_FEATURES)).coef[-1],
        _tuned_ridge(X, y),
        MaxMarginClassifier(fit_intercept=False).fit(X, y).coef_[0],
    ]


def _tuned_ridge(X: Array, y: Array) -> Array:
    losses = np.zeros(len(_PENALTIES))
    for train, test in KFold(5).split(X):
        coef = ridge_path(X[train], y[train], penalties=_PENALTIES, tol=1e-3).coef
        losses += np.logaddexp(0, -y[test] * (coef @ X[test].T)).sum(axis=1)
    return ridge_path(X, y, penalties=_PENALTIES[losses.argmin()]).coef[0]
