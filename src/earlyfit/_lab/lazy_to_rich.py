"""The size of the start decides which interpolator a diagonal linear network finds."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import linprog

from earlyfit import MinNormRegressor
from earlyfit._lab.outcome import BOUND, Outcome, panel, panels, require_wide
from earlyfit._typing import Array
from earlyfit.theory import lazy_to_rich_limit


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    X = np.random.default_rng(seed).standard_normal((n, d))
    support = np.linspace(0, d, n // 10 + 2).astype(int)[1:-1]
    truth = np.zeros(d)
    truth[support] = (-1) ** np.arange(len(support))
    y, scales = X @ truth, np.geomspace(1e-4, 10, 41)
    limits = np.array([lazy_to_rich_limit(X, y, scale) for scale in scales])
    flows = np.array([_end_of_flow(X, y, scale) for scale in scales[::4]])
    shortest = MinNormRegressor().fit(X, y).coef_
    least_l1 = linprog(np.ones(2 * d), A_eq=np.c_[X, -X], b_eq=y).fun
    figure, (norm, error, weights) = panels(
        f"Lazy to rich: b = u² − v² from u = v = α (n = {n}, d = {d}, {len(support)} true weights)",
        panel("From least l1 to least l2 norm", "starting scale α", "l1 norm of b"),
        panel("A small start recovers a sparse truth", "starting scale α", "|b − b*|", "xy"),
        panel("The weights at the two ends", "feature", "weight", ""),
    )
    curves = {"scale": scales}
    for ax, name, centre, order in ((norm, "l1 norm", 0, 1), (error, "error", truth, 2)):
        curves[name] = np.linalg.norm(limits - centre, order, axis=1)
        curves[f"{name} of the flow"] = np.linalg.norm(flows - centre, order, axis=1)
        ax.plot(scales, curves[name], label="closed form")
        ax.plot(scales[::4], curves[f"{name} of the flow"], "o", label="gradient flow")
        ax.axhline(
            float(np.linalg.norm(shortest - centre, order)), label="least l2 solution", **BOUND
        )
    norm.axhline(least_l1, color="black", linestyle=":", label="least l1 solution")
    weights.plot(limits[-1], ".", color="C0", label=f"lazy, α = {scales[-1]:g}")
    weights.plot(limits[0], ".", color="C1", label=f"rich, α = {scales[0]:g}")
    weights.plot(support, truth[support], "ko", fillstyle="none", markersize=9, label="true")
    weights.set_ylim(-1.2, 1.9)
    summary = {
        "error from the smallest start": curves["error"][0],
        "error from the largest start": curves["error"][-1],
        "largest gap between flow and closed form": np.abs(flows - limits[::4]).max(),
    }
    return Outcome(figure, summary, curves)


def _end_of_flow(X: Array, y: Array, scale: float) -> Array:
    """Integrate the network's own flow, in ln u and ln v so that small weights stay accurate."""

    def velocity(time: float, logs: Array) -> Array:
        u, v = np.exp(logs).reshape(2, -1)
        pull = 4 * X.T @ (y - X @ (u**2 - v**2))
        return np.r_[pull, -pull]

    start = np.full(2 * X.shape[1], np.log(scale))
    end = solve_ivp(velocity, (0, 100 / scale**2), start, "LSODA", rtol=1e-9, atol=1e-9).y[:, -1]
    u, v = np.exp(end).reshape(2, -1)
    return u**2 - v**2
