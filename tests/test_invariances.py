"""Changes to the input that must not change the model, over random shapes."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from problems import classes

from earlyfit import EarlyStopClassifier


@st.composite
def tasks(draw):
    n_features, seed = draw(st.integers(1, 90)), draw(st.integers(0, 2**16))
    X, y = classes(
        draw(st.integers(16, 80)),
        n_features,
        draw(st.integers(2, 4)),
        seed,
        signal=3,
        density=draw(st.sampled_from([1, 0.4])),
    )
    rng = np.random.default_rng(seed)
    return X * np.exp(draw(st.sampled_from([0, 1.5])) * rng.standard_normal(n_features)), y, rng


def proba(X, y, weights=None, on=None):
    return EarlyStopClassifier().fit(X, y, weights).predict_proba(X if on is None else on)


@given(tasks())
def test_shifted_columns(task):
    X, y, rng = task
    shift = 10 ** rng.uniform(-1, 5, X.shape[1]) * X.std(axis=0)
    assert_allclose(proba(X + shift, y), proba(X, y), atol=1e-6)


@given(tasks(), st.sampled_from([1e-200, 1e-9, -1.0, 37.0, 1e12, 1e200]))
def test_one_factor_on_all_columns(task, factor):
    X, y, _ = task
    assert_allclose(proba(X * factor, y), proba(X, y), atol=1e-6)


@given(tasks(), st.sampled_from([1e-25, 1.0, 1e25]))
def test_float32(task, factor):
    X, y, _ = task
    assert_allclose(proba((X * factor).astype(np.float32), y), proba(X, y), atol=2e-3)


@given(tasks(), st.sampled_from([sp.csr_matrix, sp.csc_array, sp.coo_array, np.asfortranarray]))
def test_storage(task, store):
    X, y, _ = task
    assert_allclose(proba(store(X), y), proba(X, y), atol=1e-6)


@given(tasks(), st.sampled_from([bool, np.int8, np.uint16, np.int64, np.float16]))
def test_other_numeric_types(task, dtype):
    X, y, _ = task
    X = (X > 0).astype(dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No fold has")
        assert_allclose(proba(X, y), proba(X.astype(float), y), atol=2e-3)


@given(tasks(), st.booleans())
@pytest.mark.filterwarnings("ignore:X has only")
def test_whole_weights_are_repeats_and_zero_drops_a_row(task, discrete):
    X, y, rng = task
    X = np.sign(X[:, :3]) if discrete else X
    counts = rng.integers(0, rng.choice([4, 11]), len(y))
    counts[:8] += 1
    repeated = proba(X.repeat(counts, axis=0), y.repeat(counts), on=X)
    assert_allclose(proba(X, y, counts), repeated, atol=1e-6)
    assert_allclose(proba(X, y, counts * 0.37), repeated, atol=1e-6)


@given(tasks(), st.sampled_from([1e-200, 0.3, 1e200]))
def test_one_factor_on_all_weights(task, factor):
    X, y, rng = task
    weights = rng.lognormal(size=len(y))
    assert_allclose(proba(X, y, weights * factor), proba(X, y, weights), atol=1e-6)


@settings(max_examples=150)
@given(st.data(), st.sampled_from([32, 64]), st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore:No fold has")
def test_any_finite_input_gives_probabilities(data, width, sparse, intercept):
    shape = data.draw(st.tuples(st.integers(2, 14), st.integers(1, 6)))
    numbers = st.floats(width=width, allow_nan=False, allow_infinity=False)
    X = data.draw(arrays(f"float{width}", shape, elements=numbers))
    y = data.draw(arrays(int, shape[0], elements=st.integers(0, 2)))
    y[:2] = 0, 1
    model = EarlyStopClassifier(fit_intercept=intercept).fit(sp.csr_array(X) if sparse else X, y)
    with np.errstate(over="ignore", invalid="ignore"):  # in scikit-learn's own check of X
        found = model.predict_proba(X)
    assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    assert_array_equal(np.isfinite(model.coef_), True)
