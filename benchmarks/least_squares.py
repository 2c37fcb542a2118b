"""Time EarlyStopRegressor and the RBF classifier against their rivals, and write their page."""

import argparse
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import scipy.sparse as sp
from scipy.fft import dct
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC
from tables import markdown
from threadpoolctl import threadpool_limits

from earlyfit import EarlyStopClassifier, EarlyStopRegressor

N_TEST = 2000
DTYPES = (np.float32, np.float64)


def with_targets(rng, X, n_rows, n_targets):
    signal = X @ rng.standard_normal((X.shape[1], n_targets))
    Y = np.squeeze(signal / signal.std() + 0.5 * rng.standard_normal(signal.shape))
    return X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:]


def dense(n_rows, n_features, n_targets, decay, seed):
    """Normal columns of like size, whose covariance has eigenvalues i^-decay."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows + N_TEST, n_features))
    X = dct(X * np.arange(1, n_features + 1) ** (-decay / 2), norm="ortho")
    return with_targets(rng, X / X.std(), n_rows, n_targets)


def text_like(n_rows, n_features, seed):
    """Rows of 50 words, drawn with Zipf's frequencies."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(10, n_features + 10)
    words = rng.choice(n_features, 50 * (n_rows + N_TEST), p=frequencies / frequencies.sum())
    X = sp.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // 50, words)))
    return with_targets(rng, X / 50**0.5, n_rows, 1)


def digits(seed):
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    return X, y, X_test, y_test


def ridges(X, y):
    """Few penalties, well placed: every further one would cost RidgeCV time."""
    if sp.issparse(X):
        # Its default would decompose the dense Gram matrix.
        return [RidgeCV(np.geomspace(0.1, 10, 5), cv=5)]
    alphas = X.shape[1] * np.geomspace(0.03, 3, 5)
    modes = ("eigen", "svd") if X.shape[0] > X.shape[1] else ("eigen",)
    return [RidgeCV(alphas, gcv_mode=mode, alpha_per_target=y.ndim > 1) for mode in modes]


def calibrated_searches(X, y):
    model = CalibratedClassifierCV(SVC(), method="temperature", ensemble=False)
    grid = {"estimator__C": np.geomspace(0.1, 1000, 5)}
    return [GridSearchCV(model, grid, scoring="neg_log_loss")]


def measure(model, dtype, split):
    X, y, X_test, y_test = split
    X = X.astype(dtype)
    started = perf_counter()
    model.fit(X, y)
    seconds = perf_counter() - started
    if hasattr(model, "predict_proba"):
        return seconds, log_loss(y_test, model.predict_proba(X_test))
    return seconds, mean_squared_error(y_test, model.predict(X_test))


def at_its_best(models, splits):
    """Return the mean time and loss of the model and precision that is fastest on a first try."""
    settings = [(model, dtype) for model in models for dtype in DTYPES]
    fastest = min(settings, key=lambda setting: measure(*setting, splits[0])[0])
    return np.mean([measure(*fastest, split) for split in splits], axis=0)


TASKS = {
    "200 × 10,000, flat": (partial(dense, 200, 10_000, 1, 0), 20),
    "200 × 10,000, decaying": (partial(dense, 200, 10_000, 1, 1), 20),
    "5,000 × 2,000, flat": (partial(dense, 5000, 2000, 1, 0), 2),
    "5,000 × 2,000, decaying": (partial(dense, 5000, 2000, 1, 1), 2),
    "5,000 × 2,000, flat, 100 targets": (partial(dense, 5000, 2000, 100, 0), 1),
    "5,000 × 2,000, decaying, 100 targets": (partial(dense, 5000, 2000, 100, 1), 1),
    "20,000 × 50,000, sparse": (partial(text_like, 20_000, 50_000), 2),
    "digits, RBF kernel": (digits, 3),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent.parent / "docs" / "benchmarks" / "regressor.md"
    parser.add_argument("--output", type=Path, default=default)
    rows = []
    output = parser.parse_args().output
    for name, (task, n_seeds) in TASKS.items():
        splits = [task(seed) for seed in range(n_seeds)]
        ours, rivals = EarlyStopRegressor(), ridges
        if task is digits:
            ours, rivals = EarlyStopClassifier(kernel="rbf"), calibrated_searches
        seconds, loss = at_its_best([ours], splits)
        rival_seconds, rival_loss = at_its_best(rivals(*splits[0][:2]), splits)
        times = f"{1000 * seconds:,.1f} / {1000 * rival_seconds:,.1f}"
        speed, losses = f"{rival_seconds / seconds:.1f}", f"{loss:.4f} / {rival_loss:.4f}"
        rows.append([name, str(n_seeds), ours.path_.method, times, speed, losses])
        print(*rows[-1], flush=True)
    header = ["data", "seeds", "method", "fit, ms", "times faster", "test loss"]
    lines = [
        "# Regressor and kernel results",
        "",
        "Written by `benchmarks/least_squares.py` ([method](README.md#regressor-and-kernel)).",
        "Pairs of figures are earlyfit / the rival, on one thread.",
        "",
        *markdown(header, rows),
    ]
    output.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    with threadpool_limits(1):
        main()
