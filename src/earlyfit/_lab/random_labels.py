"""A wide linear model fits any labels, so only the norm can tell learning from memorising."""

import numpy as np

from earlyfit import MaxMarginClassifier, gradient_path
from earlyfit._lab.outcome import TIME, Outcome, panel, panels, require_wide
from earlyfit.theory import GaussianLogisticModel


def run(seed: int, n: int, d: int) -> Outcome:
    require_wide(n, d)
    first = np.arange(d) == 0
    spectrum = np.where(first, 1, 1 / d)
    times = np.geomspace(0.1, 1e6, 71)
    figure, (training, test, norm) = panels(
        f"One model fits true and random labels alike (n = {n}, d = {d})",
        panel("Both are fitted", TIME, "training error"),
        panel("Only one is learned", TIME, "exact test error"),
        panel("Memorising takes a longer w", "training loss", "|w|"),
    )
    curves, summary = {"time": times}, {}
    for name, strength in (("true labels", 20), ("random labels", 0)):
        model = GaussianLogisticModel(spectrum, strength * first)
        X, y = model.sample(n, seed)
        path = gradient_path(X, y, method="flow", times=times)
        found = {
            "training error": (y * (path.coef @ X.T) <= 0).mean(axis=1),
            "test error": model.error(path),
            "training loss": path.loss,
            "norm": np.linalg.norm(path.coef, axis=1),
        }
        training.plot(times, found["training error"], label=name)
        test.plot(times, found["test error"], label=name)
        norm.plot(path.loss, found["norm"], label=name)
        for key, values in found.items():
            curves[f"{key}, {name}"], summary[f"final {key}, {name}"] = values, float(values[-1])
        summary[f"margin, {name}"] = MaxMarginClassifier(fit_intercept=False).fit(X, y).margin_
    for ax in (training, test):
        ax.set_ylim(-0.02, 0.55)
    norm.invert_xaxis()
    return Outcome(figure, summary, curves)
