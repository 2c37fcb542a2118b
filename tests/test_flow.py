import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from path_problems import LOSSES, SHAPES, STORES, THREE_POINTS, known_margin, signed
from problems import relative_error, textbook_gradient
from scipy.integrate import solve_ivp

from earlyfit import gradient_path


def flow(X, y, times, **options):
    return gradient_path(X, y, method="flow", times=times, **options)


@LOSSES
@SHAPES
@STORES
@pytest.mark.parametrize("with_start", [False, True])
def test_flow_matches_an_explicit_solver_to_its_tolerance(loss, shape, store, with_start):
    X, y = signed(*shape)
    start = np.linspace(-1, 1, shape[1]) * with_start
    times = [1e-9, 0.1, 3, 100]
    truth = solve_ivp(
        lambda _, w: -textbook_gradient(loss, X, y, w),
        (0, times[-1]),
        start,
        "DOP853",
        times,
        rtol=1e-13,
        atol=1e-20,
    ).y.T
    for tol in (1e-6, 1e-10):
        path = flow(store(X), y, times, loss=loss, start=start, tol=tol)
        assert max(map(relative_error, path.coef, truth)) < 10 * tol


@STORES
def test_orthogonal_rows_follow_their_logarithms_to_the_far_end(store):
    lengths, times = np.array([1e3, 1, 1e-6]), np.geomspace(1e-5, 1e150, 32)
    path = flow(store(np.diag(lengths)), np.ones(3), times, loss="exponential", tol=1e-9)
    assert_allclose(path.coef, np.log1p(times[:, None] * lengths**2) / lengths, rtol=1e-6)


@STORES
@pytest.mark.parametrize(("shape", "rank"), [((30, 8), 8), ((30, 8), 5), ((9, 30), 6)])
def test_squared_flow_ends_at_the_nearest_least_squares_solution(store, shape, rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    Y, start = rng.normal(size=(shape[0], 3)), rng.normal(size=(3, shape[1]))
    path = flow(store(X), Y, [0, 1e24], loss="squared", start=start)
    assert_array_equal(path.coef[0], start)
    assert_allclose(path.coef[1], start + np.linalg.lstsq(X, Y - X @ start.T)[0].T, atol=1e-9)


@STORES
def test_flow_rests_at_a_minimum_and_splits_copied_columns_evenly(store):
    X, y = signed(200, 4)
    X = np.c_[X, X]
    coef = flow(store(X), y, [1e24]).coef[0]
    assert_allclose(coef[:4], coef[4:], rtol=1e-10)
    assert_allclose(textbook_gradient("logistic", X, y, coef), 0, atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_exponential_flow_obeys_the_proven_rates(seed):
    X, y, margin = known_margin(seed)
    n, times = len(y), np.geomspace(1e-2, 1e24, 14)
    path = flow(X, y, times, loss="exponential")
    norms = np.linalg.norm(path.coef, axis=1)
    assert (n / (1 + n * times) <= path.loss).all()
    assert (path.loss <= n / (1 + n * margin**2 * times)).all()
    assert (np.log1p(n * margin**2 * times) <= norms).all()
    assert (norms <= np.log1p(n * times) / margin).all()
    assert ((path.coef @ X.T * y).min(axis=1) >= margin * norms - np.log(n)).all()


def test_until_ends_the_flow_within_one_growth_and_leaves_it_unchanged():
    X, y = THREE_POINTS, np.ones(3)
    path = flow(X, y, [1, 1e30], growth=1.01, until=lambda time, coef, loss: loss < 1e-6)
    assert path.stopped
    free = flow(X, y, [1, path.times[1] / 1.01, path.times[1]])
    assert free.loss[1] >= 1e-6 > free.loss[2]
    assert_allclose(path.coef, free.coef[[0, 2]], rtol=1e-12)


def test_rounding_is_reported_when_only_some_rows_separate():
    X, y = signed(10, 30)
    with pytest.raises(ValueError, match="only some of the rows"):
        flow(np.r_[X, X[:1]], np.r_[y, -y[0]], [1e40])


def test_a_start_where_the_loss_overflows_is_refused():
    with pytest.raises(ValueError, match="smaller start"):
        flow(THREE_POINTS, np.ones(3), [1], loss="exponential", start=[-1000, 0])


def test_large_input_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="method='chebyshev'"):
        flow(sp.eye_array(50_000), np.ones(50_000), [1])
