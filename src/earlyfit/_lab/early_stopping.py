"""Early stopping against the limit of descent, on a model whose metrics are exact."""

import numpy as np

from earlyfit import EarlyStopClassifier, MaxMarginClassifier, gradient_path
from earlyfit._lab.outcome import (
    BOUND,
    SIGNAL_FEATURES,
    TIME,
    Outcome,
    panel,
    panels,
    power_law_model,
    require_wide,
)


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    model = power_law_model(d)
    X, y = model.sample(n, seed)
    path = gradient_path(X, y, method="flow", times=np.geomspace(1, 1e12, 97), tol=1e-5)
    oracle = model.oracle_stop(X, y, min(d, SIGNAL_FEATURES), step_size=1)
    tuned = EarlyStopClassifier(fit_intercept=False).fit(X, y)
    limits = model.limits(MaxMarginClassifier(fit_intercept=False).fit(X, y).coef_[0])
    metrics = {
        "excess risk": model.excess_risk,
        "excess error": model.excess_error,
        "calibration error": model.calibration_error,
    }
    titles = "Risk diverges", "Error settles above its best", "Calibration is lost"
    figure, axes = panels(
        f"Descent learns the signal, then the noise (n = {n}, d = {d})",
        *(panel(title, TIME, name, "xy") for title, name in zip(titles, metrics, strict=True)),
    )
    curves, summary = {"time": path.times}, {}
    for ax, (name, metric) in zip(axes, metrics.items(), strict=True):
        curves[name] = metric(path)
        at_oracle, at_tuned = float(metric(oracle)[-1]), float(metric(tuned.coef_[0]))
        ax.plot(path.times, curves[name], label="gradient flow")
        ax.plot(oracle.times[-1], at_oracle, "s", markersize=9, label="oracle stop")
        ax.plot(tuned.stop_time_, at_tuned, "o", label="EarlyStopClassifier")
        summary[f"least {name} on the path"] = float(curves[name].min())
        summary[f"{name} at the oracle stop"] = at_oracle
        summary[f"{name} of EarlyStopClassifier"] = at_tuned

    asymptote = curves["risk asymptote"] = limits.risk_slope * np.linalg.norm(path.coef, axis=1)
    late = path.times >= 1e6
    axes[0].plot(path.times[late], asymptote[late], label="limit slope × |w|", **BOUND)
    ends = limits.error - model.error(model.w_star), limits.calibration_error
    for ax, name, end in zip(axes[1:], list(metrics)[1:], ends, strict=True):
        ax.axhline(float(end), label="limit", **BOUND)
        summary[f"{name} in the limit"] = float(end)
    return Outcome(figure, summary, curves)
