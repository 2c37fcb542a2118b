"""Seeded data, and textbook versions of the mathematics to judge the package by."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

from earlyfit._design.choice import rows_design
from earlyfit._design.columns import Columns
from earlyfit._design.gram import GramDesign

FORMS = ["dense", "sparse", "gram", "sparse gram"]


def classes(n_rows=60, n_features=8, n_classes=2, seed=0, signal=2.0, density=1.0):
    """Draw from a multinomial logistic model, with at least two rows in every class."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    X *= rng.random(X.shape) < density
    coef = rng.standard_normal((n_features, n_classes)) * signal / np.sqrt(n_features * density)
    y = (X @ coef + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    y[: 2 * n_classes] = np.arange(2 * n_classes) % n_classes
    return X, y


def design_in(form, X, *, centred=False, weights=None):
    stored = sp.csr_array(X) if "sparse" in form else X
    weights = np.ones(len(X)) if weights is None else weights
    columns = Columns.measure(stored, weights, centred=centred)
    rows = rows_design(columns, columns.as_given())
    return GramDesign(rows) if "gram" in form else rows


def textbook_gradient(loss, X, y, w):
    if loss == "logistic":
        return -X.T @ (y * expit(-y * (X @ w))) / len(y)
    if loss == "exponential":
        return -X.T @ (y * np.exp(-y * (X @ w)))
    if loss == "softmax":
        return X.T @ (softmax(X @ w, axis=1) - np.eye(w.shape[1])[y]) / len(y)
    return X.T @ (X @ w - y) / len(y)


def textbook_descent(loss, X, y, step_size, n_steps, start=None):
    w = np.zeros(X.shape[1]) if start is None else start
    for _ in range(n_steps):
        w = w - step_size * textbook_gradient(loss, X, y, w)
    return w


def relative_error(value, truth):
    return np.linalg.norm(value - truth) / np.linalg.norm(truth)


def loss_on(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), model.classes_.searchsorted(y)]).mean()
