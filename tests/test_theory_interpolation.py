import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import null_space
from scipy.optimize import linprog

from earlyfit import theory


def system(seed, sparse=False):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((12, 30))
    return X, X[:, 0] - 2 * X[:, 1] if sparse else rng.standard_normal(12)


@pytest.mark.parametrize("d", [4, 12, 30, 60])
def test_double_descent_is_the_mean_over_samples(d):
    rng, truth = np.random.default_rng(d), np.full(d, 2 / d**0.5)
    X = rng.standard_normal((2000, 20, d))
    y = X @ truth + 0.5 * rng.standard_normal((2000, 20))
    errors = np.square((np.linalg.pinv(X) @ y[..., None])[..., 0] - truth).sum(axis=1)
    exact = theory.double_descent(20, d, signal=2, noise=0.5)
    assert abs(errors.mean() - exact) < 4 * errors.std() / 2000**0.5


def test_double_descent_at_its_peak_and_in_the_limit():
    assert np.isinf(theory.double_descent(10, range(8, 13))).tolist() == [0, 1, 1, 1, 0]
    assert_allclose(theory.double_descent(10, [9, 10, 11], noise=0), [0, 0, 1 / 11])
    ratios = np.array([0.25, 1, 3])
    limit = theory.double_descent_limit(ratios, signal=2, noise=3)
    assert_allclose(limit, [3, np.inf, 8 / 3 + 4.5])
    assert_allclose(theory.double_descent(1e9, 1e9 * ratios, signal=2, noise=3), limit)


@pytest.mark.parametrize(("scale", "first"), [(1, 0.1992113774), (0.1, 0.0668580177)])
def test_lazy_to_rich_reference_values(scale, first):
    assert theory.lazy_to_rich_limit([[1, 2]], [1], scale)[0] == pytest.approx(first, abs=1e-10)


@pytest.mark.parametrize("scale", [0.03, 0.3, 3])
def test_the_limit_is_where_the_flow_ends_and_has_the_least_penalty(scale):
    X, y = system(0)

    def velocity(_, factors):
        u, v = factors.reshape(2, -1)
        pull = 4 * X.T @ (y - X @ (u**2 - v**2))
        return np.r_[pull * u, -pull * v]

    flow = solve_ivp(velocity, (0, 1e4), np.full(60, scale), "LSODA", rtol=1e-11, atol=1e-14)
    u, v = flow.y[:, -1].reshape(2, -1)
    limit = theory.lazy_to_rich_limit(X, y, scale)
    assert_allclose(limit, u**2 - v**2, atol=1e-7)
    others = limit + 1e-4 * np.r_[null_space(X).T, -null_space(X).T]
    least = theory.lazy_to_rich_penalty(limit, scale)
    assert theory.lazy_to_rich_penalty(others, scale).min() > least


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sparse", [False, True])
def test_the_limit_runs_from_least_l2_norm_to_least_l1_norm(seed, sparse):
    X, y = system(seed, sparse)
    X, y = np.r_[X, X[:1]], np.r_[y, y[:1]]
    assert_allclose(theory.lazy_to_rich_limit(X, y, 1e50), np.linalg.pinv(X) @ y, atol=1e-10)
    rich = theory.lazy_to_rich_limit(X, y, 1e-30)
    assert_allclose(X @ rich, y, atol=1e-8)
    least = linprog(np.ones(60), A_eq=np.c_[X, -X], b_eq=y).fun
    assert np.abs(rich).sum() == pytest.approx(least, rel=5e-3)


def test_bad_input_is_named():
    with pytest.raises(theory.HypothesisError, match="has a solution"):
        theory.lazy_to_rich_limit([[1], [1]], [1, 2], 1)
    with pytest.raises(ValueError, match="scale"):
        theory.lazy_to_rich_limit([[1]], [1], 0)
    with pytest.raises(ValueError, match="whole numbers"):
        theory.double_descent(10, 2.5)
    with pytest.raises(ValueError, match="ratio must be positive"):
        theory.double_descent_limit(-1)
