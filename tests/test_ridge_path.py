import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from path_problems import LOSSES, SHAPES, STORES, THREE_POINTS, signed
from problems import relative_error, textbook_gradient
from scipy.special import lambertw
from sklearn.linear_model import LogisticRegression, Ridge

from earlyfit import gradient_path, ridge_path
from earlyfit.theory import check_ridge_comparison


def assert_stationary(loss, X, y, path):
    # By strong convexity this bounds the relative error of the solution itself.
    for penalty, coef in zip(path.penalties, path.coef, strict=True):
        assert relative_error(-textbook_gradient(loss, X, y, coef) / penalty, coef) < 1e-7


@LOSSES
@SHAPES
@STORES
def test_solutions_are_stationary_in_any_order(loss, shape, store):
    X, y = signed(*shape)
    penalties = [1e-3, 1e30, 1e-6, 1, 1e-3]
    path = ridge_path(store(X), y, loss=loss, penalties=penalties)
    assert_array_equal(path.penalties, penalties)
    assert_stationary(loss, X, y, path)


@STORES
@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("seed", range(3))
def test_separable_data_stay_accurate_at_tiny_penalties(store, loss, seed):
    X, y = signed(20, 60, seed=seed)
    X, y = np.r_[X, X[:3]], np.r_[y, y[:3]]
    path = ridge_path(store(X), y, loss=loss, penalties=[1e100, 1e-26, 1e-100])
    assert_stationary(loss, X, y, path)


def test_orthogonal_rows_follow_lamberts_function():
    lengths, penalties = np.array([1e3, 1, 1e-6]), np.geomspace(1e-26, 1e26, 9)
    path = ridge_path(np.diag(lengths), np.ones(3), loss="exponential", penalties=penalties)
    margins = lambertw(lengths**2 / penalties[:, None]).real
    assert_allclose(path.coef, margins / lengths, rtol=1e-8)
    assert_allclose(path.loss, np.exp(-margins).sum(axis=1), rtol=1e-8)


@SHAPES
@STORES
def test_weighted_solutions_match_scikit_learn(shape, store):
    X, y = signed(*shape)
    weights, Y = np.arange(len(y)) % 4, np.c_[y, X[:, 0]]
    alpha = 0.01 * weights.sum()
    logistic = LogisticRegression(C=1 / alpha, fit_intercept=False, solver="newton-cg", tol=1e-10)
    path = ridge_path(store(X), y, penalties=0.01, sample_weight=weights)
    assert_allclose(path.coef, logistic.fit(X, y, weights).coef_, atol=1e-7)
    path = ridge_path(store(X), Y, loss="squared", penalties=0.01, sample_weight=weights)
    assert_allclose(path.coef[0], Ridge(alpha, fit_intercept=False).fit(X, Y, weights).coef_, 1e-8)


@LOSSES
def test_large_sparse_input_needs_no_square_matrix(loss):
    rng = np.random.default_rng(0)
    X = sp.random_array((20_000, 50_000), density=1e-4, rng=rng, format="csr")
    y = rng.choice([-1, 1], 20_000)
    penalties = np.array([1e-2, 1e-5]) * (len(y) if loss == "exponential" else 1)
    assert_stationary(loss, X, y, ridge_path(X, y, loss=loss, penalties=penalties))


def test_a_factorisation_takes_over_where_conjugate_gradients_stall():
    lengths = np.geomspace(1, 1e-6, 1100)
    path = ridge_path(sp.diags_array(lengths), np.ones(1100), loss="squared", penalties=1e-20)
    assert_allclose(path.coef[0], lengths / (lengths**2 + 1100e-20), rtol=1e-9)


@LOSSES
@SHAPES
def test_the_flow_stays_near_the_solution_at_penalty_one_over_time(loss, shape):
    X, y = signed(*shape)
    path = gradient_path(X, y, loss=loss, method="flow", times=np.geomspace(1e-3, 1e24, 19))
    assert check_ridge_comparison(X, y, path)


def test_penalty_one_over_time_falls_behind_the_flow():
    path = gradient_path(THREE_POINTS, np.ones(3), method="flow", times=[1e3, 1e6, 1e12, 1e24])
    distance = check_ridge_comparison(THREE_POINTS, np.ones(3), path)["distance"].left
    assert_allclose(distance, [2.798, 5.002, 6.943, 8.710], atol=5e-4)


@pytest.mark.parametrize(
    ("penalties", "message"),
    [
        ([1, 0], "positive"),
        ([np.inf], "infinity"),
        ([1e-250], "underflows"),
        ([1e-40], "only some of the rows"),
    ],
)
def test_bad_penalties_say_what_to_change(penalties, message):
    X, y = signed(10, 30)
    with pytest.raises(ValueError, match=message):
        ridge_path(np.r_[X, X[:1]], np.r_[y, -y[0]], penalties=penalties)
