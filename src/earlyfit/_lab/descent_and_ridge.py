"""Descent against the ridge path: always near it, and sometimes converging to it."""

import numpy as np

from earlyfit import gradient_path
from earlyfit._lab.outcome import BOUND, TIME, Outcome, panel, panels, power_law_model, require_wide
from earlyfit.theory import check_ridge_comparison, nearest_ridge, support_vector_condition

_EXAMPLES: dict[str, list[list[float]]] = {
    "three points": [[1, 0], [0, 0.5], [0.6, 0.8]],
    "two points": [[0.5, 0], [0.5, 0.25]],
}


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    X, y = power_law_model(d).sample(n, seed)
    times = np.geomspace(0.1, 1e24, 76)
    path = gradient_path(X, y, method="flow", times=times)
    check = check_ridge_comparison(X, y, path)
    curves = {
        "time": times,
        "relative distance": check["distance"].left / np.linalg.norm(path.coef, axis=1),
        "cosine": check["angle"].right,
        "norm ratio": check["norm from above"].left,
    }
    figure, (distance, ratio, nearest) = panels(
        f"The flow w(τ) beside the ridge solution u(λ) (Gaussian data, n = {n}, d = {d})",
        panel("Near in place and direction", TIME, "at λ = 1/τ"),
        panel("Near in length", TIME, "|w| / |u| at λ = 1/τ"),
        panel("Small examples: does the gap close?", TIME, "least |w − u| over λ"),
    )
    distance.plot(times, curves["cosine"], label="cos(w, u), above the bound")
    distance.plot(times, curves["relative distance"], label="|w − u| / |w|, below it")
    distance.axhline(2**-0.5, label="bound 1/√2", **BOUND)
    distance.legend(fontsize="small", loc=(0.3, 0.35))
    ratio.plot(times, curves["norm ratio"])
    ratio.hlines([2 - 2**0.5, 2 + 2**0.5], times[0], times[-1], label="bounds 2 ± √2", **BOUND)
    ratio.legend(fontsize="small", loc="center right")
    summary = {
        "largest relative distance": float(curves["relative distance"].max()),
        "least cosine": float(curves["cosine"].min()),
        "largest norm ratio": float(curves["norm ratio"].max()),
    }
    for name, rows in _EXAMPLES.items():
        labels = np.ones(len(rows))
        flow = gradient_path(rows, labels, method="flow", times=times)
        gaps = curves[f"distance, {name}"] = nearest_ridge(rows, labels, flow).distances
        spans = "span" if support_vector_condition(rows, labels) else "do not span"
        nearest.plot(times, gaps, label=f"{name}: support vectors {spans}")
        summary[f"final distance, {name}"] = float(gaps[-1])
    nearest.set_ylim(0, 1.25 * nearest.get_ylim()[1])
    return Outcome(figure, summary, curves)
