"""The benchmark's tasks: each is a name and a function from a seed to a split."""

import runpy
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


class Task(NamedTuple):
    name: str
    section: str
    split: object
    n_seeds: int


def read(path):
    """Read an .npz of y and either X or the parts of a CSR matrix, or a CSV with y last."""
    if path.suffix == ".csv":
        table = pd.read_csv(path, header=None, skipinitialspace=True)
        y = pd.factorize(table.pop(table.columns[-1]), sort=True)[0]
        return pd.get_dummies(table).to_numpy(float), y
    with np.load(path) as saved:
        if "X" in saved:
            return saved["X"].astype(float), saved["y"]
        parts = saved["data"].astype(float), saved["indices"], saved["indptr"]
        return sp.csr_matrix(parts, tuple(saved["shape"])), saved["y"]


def preparation(X):
    """Return TF-IDF for counts, standardising for dense data, or None if X is ready."""
    if sp.issparse(X):
        return TfidfTransformer if (X.data % 1 == 0).all() else None
    return None if np.allclose(np.linalg.norm(X, axis=1), 1, atol=0.01) else StandardScaler


def prepared(split, transformer):
    X, y, X_test, y_test = split
    if transformer is None:
        return split
    fitted = transformer().fit(X)
    return fitted.transform(X), y, fitted.transform(X_test), y_test


def stratified(X, y, transformer, seed):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    return prepared((X, y, X_test, y_test), transformer)


def real_tasks(folder):
    for path in sorted([*folder.glob("*.npz"), *folder.glob("*.csv")]):
        X, y = read(path)
        n_seeds = 30 if len(y) < 300 else 10 if len(y) < 10_000 else 3
        transformer = preparation(X)
        yield Task(path.stem, "prepared", partial(stratified, X, y, transformer), n_seeds)
        if transformer:
            yield Task(path.stem, "raw", partial(stratified, X, y, None), n_seeds)


def generated_tasks(path, section):
    """Read a Python file whose ``CASES`` maps names to functions of a seed."""
    for name, generate in runpy.run_path(str(path))["CASES"].items():
        yield Task(name, section, generate, 20)
