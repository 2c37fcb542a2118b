"""How fast three methods close in on the maximum margin, beside their proven bounds."""

import numpy as np

from earlyfit import MaxMarginClassifier, gradient_path, theory
from earlyfit._lab.outcome import BOUND, Outcome, panel, panels, require_wide

_METHODS = {
    "flow": ("Gradient flow: 1 / ln τ", theory.check_flow_margin),
    "normalized": ("Normalised steps: 1 / τ", theory.check_normalized_margin),
    "accelerated": ("With momentum: ln τ / τ²", theory.check_accelerated_margin),
}


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    X, y = theory.GaussianLogisticModel(np.ones(d), np.ones(d)).sample(n, seed)
    X /= np.linalg.norm(X, axis=1).max()
    gamma = MaxMarginClassifier(fit_intercept=False).fit(X, y).margin_
    times = np.unique(np.geomspace(1, 1e4, 60).round())
    figure, axes = panels(
        f"The gap to the maximum margin γ = {gamma:.3f} (n = {n}, d = {d})",
        *(panel(title, "time τ", "γ − margin", "xy") for title, _ in _METHODS.values()),
    )
    curves, summary = {"time": times}, {"maximum margin": gamma}
    for ax, (method, (_, check)) in zip(axes, _METHODS.items(), strict=True):
        path = gradient_path(X, y, loss="exponential", method=method, times=times)
        sides = check(X, y, path)["margin"]
        gap, bound = gamma - sides.right, gamma - sides.left
        ax.plot(times, gap, label="measured")
        ax.plot(times, bound, label="proven bound", **BOUND)
        if ax is not axes[0]:
            ax.sharey(axes[0])
        curves[f"gap, {method}"], curves[f"bound, {method}"] = gap, bound
        summary[f"final gap, {method}"], summary[f"final bound, {method}"] = gap[-1], bound[-1]
    axes[0].autoscale()
    return Outcome(figure, summary, curves)
