"""Time MaxMarginClassifier against SVC, and MinNormRegressor against lstsq, on one thread.

Usage: python benchmarks/max_margin.py DATA_FOLDER
"""

import argparse
import platform
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import sklearn
from datasets import real_tasks
from scipy.special import expit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from tables import markdown
from threadpoolctl import threadpool_limits

from earlyfit import MaxMarginClassifier, MinNormRegressor

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks" / "max-margin.md"
N_SPLITS = 5
METHOD = f"""\
Each time is the whole `fit`, on one thread and float64: the best of 20 runs, or of as many as
start within 2 s. The rival is `SVC(kernel="linear", C=1e10)` at its default tolerance, and both fit
an intercept. With more than two classes `SVC` is set one against the rest, to solve the same
problems; the row marked "pairs" times its own one-against-one scheme, which solves smaller ones.

The Gaussian data have feature variances 1/i² and logistic labels. The others are the wide, dense
sets in the folder, standardised; their times are means over the training parts of {N_SPLITS}
stratified 70/30 splits. The gap is 1 − margin/bound, recomputed from each model's coefficients and
multipliers, and the worst over splits and classes."""


def best_time(call):
    times = []
    while len(times) < 20 and sum(times) < 2:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def gap(model, X, y):
    """Return the worst relative duality gap of a linear model's planes."""
    if isinstance(model, OneVsRestClassifier):
        return max(gap(each, X, y == k) for k, each in enumerate(model.estimators_))
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    scores = X @ model.coef_.T + model.intercept_
    margins = (signs * scores).min(axis=0) / np.linalg.norm(model.coef_, axis=1)
    lengths = np.linalg.norm(model.dual_coef_ @ X[model.support_], axis=1)
    return (1 - margins * np.abs(model.dual_coef_).sum(axis=1) / lengths).max()


def margin_row(name, splits, rival, judge_rival=True):
    seconds, gaps = np.zeros(2), np.zeros(2)
    for X, y in splits:
        for i, model in enumerate([MaxMarginClassifier(), rival]):
            seconds[i] += best_time(partial(model.fit, X, y))[0] / len(splits)
            gaps[i] = max(gaps[i], gap(model, X, y) if judge_rival or i == 0 else 0)
    return [
        name,
        "{:,} × {:,}".format(*X.shape),
        " / ".join(f"{1000 * each:,.1f}" for each in seconds),
        f"{seconds[1] / seconds[0]:.1f}",
        " / ".join(f"{each:.0e}" if each else "–" for each in gaps),
    ]


def margin_rows(folder):
    rival = SVC(kernel="linear", C=1e10)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 2000)) / np.arange(1, 2001)
    yield margin_row("Gaussian", [(X, rng.random(1000) < expit(X[:, :100].sum(axis=1)))], rival)
    for task in real_tasks(folder):
        X = task.split(0)[0]
        if task.section != "prepared" or sp.issparse(X) or X.shape[0] > X.shape[1]:
            continue
        splits = [task.split(seed)[:2] for seed in range(N_SPLITS)]
        splits = [(X, np.unique(y, return_inverse=True)[1]) for X, y in splits]
        if splits[0][1].max() == 1:
            yield margin_row(task.name, splits, rival)
        else:
            yield margin_row(task.name, splits, OneVsRestClassifier(rival))
            yield margin_row(f"{task.name}, pairs", splits, rival, judge_rival=False)


def norm_rows():
    rng = np.random.default_rng(0)
    for shape, rank in ((200, 10_000), 200), ((5000, 500), 500), ((2000, 500), 100):
        X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
        if rank < min(shape):
            X = X[:, :rank] @ rng.standard_normal((rank, shape[1]))
        ours, model = best_time(partial(MinNormRegressor().fit, X, y))
        rival, (coef, *_) = best_time(partial(np.linalg.lstsq, X, y))
        yield [
            "{:,} × {:,}".format(*shape),
            str(rank),
            f"{1000 * ours:,.1f} / {1000 * rival:,.1f}",
            f"{rival / ours:.1f}",
            f"{np.linalg.norm(model.coef_ - coef) / np.linalg.norm(coef):.0e}",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of .npz or .csv data sets")
    folder = parser.parse_args().folder
    with threadpool_limits(1):
        margins, norms = list(margin_rows(folder)), list(norm_rows())
    lines = [
        "# Maximum-margin and minimum-norm results",
        "",
        "Written by `python benchmarks/max_margin.py DATA_FOLDER` on one core",
        f"({platform.machine()}), with Python {platform.python_version()} and",
        f"scikit-learn {sklearn.__version__}.",
        "`OPENBLAS_CORETYPE` should be unset, as it may pin a slow kernel.",
        "Pairs of figures are earlyfit / the rival.",
        "",
        "## MaxMarginClassifier",
        "",
        METHOD,
        "",
        *markdown(["data", "shape", "fit, ms", "times faster", "gap"], margins),
        "",
        "## MinNormRegressor",
        "",
        "Against `numpy.linalg.lstsq` on Gaussian data, timed in the same way.",
        "",
        *markdown(["shape", "rank", "fit, ms", "times faster", "relative difference"], norms),
    ]
    PAGE.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
