"""Compare the stop found from data with one that knows the true model, and write their page."""

from pathlib import Path

import numpy as np
from tables import markdown

from earlyfit import EarlyStopClassifier, gradient_path
from earlyfit.theory import GaussianLogisticModel

N_SEEDS = 20
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks" / "oracle-stop.md"
METHOD = f"""\
# Stopping without an oracle

Written by `benchmarks/oracle_stop.py`. The model is that of Figure 1 in Wu, Bartlett, Telgarsky and
Yu, arXiv 2502.13283: 1,000 rows, 2,000 normal features of variance 1/i², and true weights of 1 on
the first 100. Their stop needs those weights. `EarlyStopClassifier(fit_intercept=False)` sees only
the raw rows. Excess risks are exact, and averaged over seeds 0 to {N_SEEDS - 1}.
"""


def excess_risks(model, seed):
    X, y = model.sample(1000, seed)
    path = gradient_path(X, y, times=np.geomspace(1, 2e4, 150), growth=1.03)
    return {
        "best point on the path": model.excess_risk(path).min(),
        "`EarlyStopClassifier`": model.excess_risk(
            EarlyStopClassifier(fit_intercept=False).fit(X, y).coef_[0]
        ),
        "oracle stop, k = 100": model.excess_risk(model.oracle_stop(X, y, 100, step_size=1))[-1],
    }


def main():
    ranks = np.arange(1, 2001)
    model = GaussianLogisticModel(ranks**-2.0, 1.0 * (ranks <= 100))
    results = [excess_risks(model, seed) for seed in range(N_SEEDS)]
    risks = np.array([list(result.values()) for result in results])
    over_oracle = risks - risks[:, -1:]
    rows = [
        [name, f"{mean:.5f}", f"{mean / risks[:, 0].mean():.2f}", f"{gap:+.5f} ± {error:.5f}"]
        for name, mean, gap, error in zip(
            results[0],
            risks.mean(axis=0),
            over_oracle.mean(axis=0),
            over_oracle.std(axis=0, ddof=1) / N_SEEDS**0.5,
            strict=True,
        )
    ]
    header = ["stop", "excess risk", "over the best", "less the oracle's, ± its standard error"]
    PAGE.write_text("\n".join([METHOD, *markdown(header, rows), ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
