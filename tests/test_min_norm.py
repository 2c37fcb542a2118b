import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from problems import relative_error, textbook_descent
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from earlyfit import MinNormRegressor
from earlyfit._solvers import min_norm

either_storage = pytest.mark.parametrize("store", [np.array, sp.csr_array], ids=["dense", "sparse"])
wide_and_tall = pytest.mark.parametrize("shape", [(30, 80), (80, 30)], ids=["wide", "tall"])


def by_pseudoinverse(X, y, weights, fit_intercept):
    X_mean, y_mean = (np.average(a, axis=0, weights=weights) * fit_intercept for a in (X, y))
    roots = np.sqrt(weights)
    coef = np.linalg.pinv(roots[:, None] * (X - X_mean), rtol=1e-11) * roots @ (y - y_mean)
    return coef.T, y_mean - X_mean @ coef


def with_singular_values(shape, values, rng):
    left, right = (np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in shape)
    return left * values @ right.T, right


@parametrize_with_checks([MinNormRegressor(), MinNormRegressor(fit_intercept=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@either_storage
@pytest.mark.parametrize("fit_intercept", [False, True])
@given(st.integers(2, 30), st.integers(1, 30), st.integers(1, 40), st.integers(0, 99))
def test_equals_the_pseudoinverse(store, fit_intercept, n_rows, n_features, rank, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, n_features)) + 1
    y, weights = rng.standard_normal((n_rows, 3)), rng.integers(0, 4, n_rows)
    weights[:2] = 1
    model = MinNormRegressor(fit_intercept=fit_intercept).fit(store(X), y, weights)
    coef, intercept = by_pseudoinverse(X, y, weights, fit_intercept)
    assert relative_error(model.coef_, coef) < 1e-9
    np.testing.assert_allclose(model.predict(store(X)), X @ coef.T + intercept, atol=1e-8)


def test_is_the_limit_of_gradient_descent():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((10, 40)), rng.standard_normal(10)
    limit = textbook_descent("squared", X, y, step_size=0.1, n_steps=1000)
    assert relative_error(MinNormRegressor().fit(X, y).coef_, limit) < 1e-12


@either_storage
@wide_and_tall
@pytest.mark.parametrize("condition", [1e2, 1e5, 1e7, 1e11])
def test_error_grows_with_the_condition_number_and_not_its_square(store, shape, condition):
    rng = np.random.default_rng(0)
    X, right = with_singular_values(shape, np.geomspace(1, 1 / condition, 30), rng)
    truth = right @ rng.standard_normal(30)
    model = MinNormRegressor().fit(store(X), X @ truth)
    assert relative_error(model.coef_, truth) < 1e-14 * condition


@either_storage
@wide_and_tall
def test_a_faint_direction_is_not_taken_for_a_null_one(store, shape):
    rng = np.random.default_rng(0)
    X, right = with_singular_values(shape, np.r_[np.ones(10), 1e-9], rng)
    truth = right.sum(axis=1)
    assert relative_error(MinNormRegressor().fit(store(X), X @ truth).coef_, truth) < 1e-5


@wide_and_tall
def test_the_rounding_of_float32_is_not_taken_for_rank(shape):
    rng = np.random.default_rng(0)
    X, y = with_singular_values(shape, np.ones(5), rng)[0], rng.standard_normal(shape[0])
    model = MinNormRegressor().fit(X.astype(np.float32), y)
    assert relative_error(model.coef_, np.linalg.pinv(X, rtol=1e-9) @ y) < 1e-5


@either_storage
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 3e7), (np.float64, 1e15)])
def test_a_large_column_does_not_hide_small_ones(store, dtype, size, fit_intercept):
    """A small column and its double share their coefficient as 1 to 2, the shortest way."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 6)).astype(dtype), rng.standard_normal(300)
    coef = by_pseudoinverse(X.astype(float), y, np.ones(300), fit_intercept)[0]
    units = np.r_[np.ones(5), 2.0 ** np.ceil(np.log2(size))]
    X = (X * units).astype(dtype)
    model = MinNormRegressor(fit_intercept=fit_intercept)
    assert relative_error(model.fit(store(X), y).coef_ * units, coef) < 1e-9
    model.fit(store(np.c_[2 * X[:, 0], X]), y)
    shared = np.r_[0.4 * coef[0], 0.2 * coef[0], coef[1:]]
    assert relative_error(model.coef_[:-1], shared[:-1]) < 1e-9


@either_storage
def test_wide_float32_with_a_large_column_gets_the_shortest_interpolant(store):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((30, 80)) * np.r_[3e7, np.ones(79)]).astype(np.float32)
    y = rng.standard_normal(30)
    coef = MinNormRegressor().fit(store(X), y).coef_
    assert relative_error(coef, np.linalg.pinv(X.astype(float), rtol=1e-12) @ y) < 1e-6
    np.testing.assert_allclose(X @ coef, y, atol=1e-7)


@either_storage
@wide_and_tall
@pytest.mark.parametrize(("dtype", "shift"), [(np.float32, 1e3), (np.float64, 1e9)])
def test_the_rounding_of_an_offset_is_not_taken_for_rank(store, shape, dtype, shift):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1]))
    y = rng.standard_normal(shape[0])
    model = MinNormRegressor(fit_intercept=True).fit(store((X + shift).astype(dtype)), y)
    assert relative_error(model.coef_, by_pseudoinverse(X, y, y * 0 + 1, True)[0]) < 1e-3


@either_storage
def test_the_rounding_of_large_columns_does_not_stand_in_for_small_ones(store):
    rng = np.random.default_rng(0)
    small, large = rng.standard_normal((100, 3)), 1e11 * rng.standard_normal((100, 2))
    X, y = np.c_[small, large, large.sum(axis=1)].astype(np.float32), small.sum(axis=1)
    np.testing.assert_allclose(X @ MinNormRegressor().fit(store(X), y).coef_, y, atol=1e-4)


@either_storage
@wide_and_tall
@pytest.mark.parametrize(("scale", "shift"), [(1e-170, 0), (1e170, 0), (1, 1e5)])
def test_follows_the_units_and_origin_of_X(store, shape, scale, shift):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    model = MinNormRegressor(fit_intercept=True).fit(store(X * scale + shift), y)
    assert relative_error(model.coef_ * scale, by_pseudoinverse(X, y, y * 0 + 1, True)[0]) < 1e-7


@either_storage
@pytest.mark.parametrize("shape", [(1, 3), (3, 7), (7, 3)])
def test_constant_columns_leave_the_mean(store, shape):
    y = np.arange(shape[0]) + 1.0
    model = MinNormRegressor(fit_intercept=True).fit(store(np.full(shape, 0.1)), y)
    np.testing.assert_allclose(model.coef_, 0, atol=1e-12)
    assert model.intercept_ == pytest.approx(y.mean())


@pytest.mark.parametrize("shape", [(5000, 20_000), (20_000, 5000)])
def test_large_sparse_X_stays_sparse(shape):
    rng = np.random.default_rng(0)
    X = sp.random_array(shape, density=1e-3, rng=rng, format="csr")
    truth = X.T @ rng.standard_normal(shape[0])
    tracemalloc.start()
    model = MinNormRegressor().fit(X, X @ truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert relative_error(model.coef_, truth) < 1e-9
    assert peak < 2e7


@wide_and_tall
@pytest.mark.parametrize("cheap_qr", [0, np.inf], ids=["lsmr", "qr"])
def test_sparse_methods_find_the_shortest_solution(shape, cheap_qr, monkeypatch):
    monkeypatch.setattr(min_norm, "_LARGEST_SPARSE_CHOLESKY", 0)
    monkeypatch.setattr(min_norm, "_CHEAP_QR", cheap_qr)
    monkeypatch.setattr(min_norm, "_QR_BLOCK_ENTRIES", 1)
    rng = np.random.default_rng(0)
    X = with_singular_values(shape, np.linspace(1, 2, 10), rng)[0]
    y, weights = rng.standard_normal((shape[0], 2)), rng.uniform(1, 2, shape[0])
    model = MinNormRegressor(fit_intercept=True).fit(sp.csr_array(X), y, weights)
    assert relative_error(model.coef_, by_pseudoinverse(X, y, weights, True)[0]) < 1e-10


def test_stalled_iterations_give_way_to_factorising_or_warn(monkeypatch):
    monkeypatch.setattr(min_norm, "_CHEAP_QR", 0)
    X = sp.csr_array(
        with_singular_values((80, 30), np.geomspace(1, 1e-9, 30), np.random.default_rng(0))[0]
    )
    y = X @ np.ones(30)
    np.testing.assert_allclose(MinNormRegressor().fit(X, y).coef_, 1, rtol=1e-5)
    monkeypatch.setattr(min_norm, "_DEAR_QR", 0)
    with pytest.warns(ConvergenceWarning, match="Rescale"):
        MinNormRegressor().fit(X, y)
