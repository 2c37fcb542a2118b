import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from path_problems import LOSSES, SHAPES, STORES, signed
from problems import relative_error, textbook_descent, textbook_gradient
from scipy.integrate import solve_ivp

from earlyfit import gradient_path

METHODS = ["gd", "chebyshev", "flow", "normalized", "accelerated"]


@LOSSES
@SHAPES
@pytest.mark.parametrize("store", [np.asarray, sp.csc_matrix])
@pytest.mark.parametrize("with_start", [False, True])
def test_gd_is_the_textbook_loop(loss, shape, store, with_start):
    X, y = signed(*shape)
    start = np.linspace(-1, 1, shape[1]) if with_start else None
    path = gradient_path(
        store(X), y, loss=loss, method="gd", step_size=0.1, times=[0, 0.3, 20], start=start
    )
    assert_array_equal(path.times, [0, 0.3, 20])
    assert path.n_iter == 200
    for n_steps, coef in zip([0, 3, 200], path.coef, strict=True):
        assert_allclose(coef, textbook_descent(loss, X, y, 0.1, n_steps, start), atol=1e-10, rtol=0)


@LOSSES
@SHAPES
def test_chebyshev_is_near_gd_and_converges_to_it(loss, shape):
    X, y = signed(*shape)
    step = 0.002 if loss == "exponential" else 0.05
    times = step * np.array([100, 1000, 10_000])
    plain = gradient_path(X, y, loss=loss, method="gd", step_size=step, times=times)
    errors = []
    for growth in (2, 1.25, 1.02):
        path = gradient_path(X, y, loss=loss, times=times, growth=growth)
        errors.append(max(map(relative_error, path.coef, plain.coef)))
    assert errors[1] < 0.1
    assert errors[2] < min(errors[1] / 4, 0.01)
    assert errors[1] < errors[0]


@pytest.mark.parametrize("n_features", [8, 80])
def test_stiff_path_follows_an_implicit_solver_in_few_gradients(n_features):
    X, y = signed(50, n_features)
    X *= np.geomspace(1000, 1, n_features)
    times = [1e-2, 1, 1e2, 1e4]
    flow = solve_ivp(
        lambda _, w: -textbook_gradient("logistic", X, y, w),
        (0, times[-1]),
        np.zeros(n_features),
        "BDF",
        times,
        rtol=1e-6,
        atol=1e-10,
    )
    path = gradient_path(X, y, times=times)
    assert max(map(relative_error, path.coef, flow.y.T)) < 0.1
    assert path.n_iter < 1000  # plain descent needs over 1e8


def test_several_targets_follow_the_closed_form():
    X, _ = signed(30, 50)
    Y = np.random.default_rng(0).normal(size=(30, 3))
    left, singular, right = np.linalg.svd(X, full_matrices=False)
    kept = 1 - (1 - 2 * singular**2 / 30) ** 50
    path = gradient_path(X, Y, loss="squared", method="gd", step_size=2, times=100)
    assert_allclose(path.coef[0], (Y.T @ left * kept / singular) @ right, atol=1e-10)
    assert_allclose(path.loss, ((X @ path.coef[0].T - Y) ** 2).sum() / 60)


def test_until_ends_at_the_first_step_that_meets_it():
    X, y = signed(20, 60)
    iterates = [textbook_descent("logistic", X, y, 1.0, t) for t in range(150)]
    first = next(t for t, w in enumerate(iterates) if np.logaddexp(0, -y * (X @ w)).mean() < 0.3)
    path = gradient_path(
        X, y, method="gd", step_size=1, times=[2, 1000, 2000], until=lambda t, w, loss: loss < 0.3
    )
    assert path.stopped
    assert_allclose(path.times, [2, first])
    assert_allclose(path.coef[-1], iterates[first])


def test_default_step_never_raises_the_loss_and_times_are_whole_steps():
    X, y = signed(40, 10)
    path = gradient_path(100 * X, y, method="gd", times=np.linspace(0, 0.1, 30))
    step = 4 * 40 / np.linalg.norm(100 * X, 2) ** 2
    assert_allclose(path.times / step, np.round(np.linspace(0, 0.1, 30) / step))
    assert (np.diff(path.loss) <= 0).all()


@SHAPES
@STORES
@pytest.mark.parametrize(
    ("method", "loss"),
    [(method, "exponential") for method in METHODS]
    + [(method, loss) for method in METHODS[:3] for loss in ("logistic", "squared")],
)
def test_weights_are_repeats(shape, store, method, loss):
    X, y = signed(*shape)
    counts = np.arange(len(y)) % 4
    rows = np.repeat(np.arange(len(y)), counts)
    options = {"loss": loss, "method": method, "times": [1, 5], "tol": 1e-10}
    weighted = gradient_path(store(X), y, sample_weight=counts, **options)
    repeated = gradient_path(X[rows], y[rows], **options)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-7)
    assert_allclose(weighted.loss, repeated.loss, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_float32_stays_float32_and_labels_are_free(method):
    X, y = signed(30, 10)
    path = gradient_path(
        X.astype(np.float32), np.where(y > 0, "yes", "no"), method=method, times=[9]
    )
    assert path.coef.dtype == np.float32
    assert relative_error(path.coef, gradient_path(X, y, method=method, times=[9]).coef) < 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": [2, 1]}, "rising"),
        ({"times": [-1]}, "0 or more"),
        ({"loss": "hinge"}, "'loss' parameter"),
        ({"method": "normalized", "loss": "logistic"}, "only for the exponential"),
        ({"method": "accelerated", "loss": "squared"}, "only for the exponential"),
        ({"method": "flow", "times": [1e250]}, "earlier times"),
        ({"sample_weight": -np.ones(30)}, "negative"),
        ({"start": [1.0]}, "start has shape"),
        ({"y": np.arange(30) % 3}, "two classes"),
        (
            {"loss": "squared", "method": "gd", "step_size": 1e3, "times": [1e6]},
            "smaller step_size",
        ),
    ],
)
def test_bad_input_says_what_to_change(change, message):
    X, y = signed(30, 10)
    with pytest.raises(ValueError, match=message):
        gradient_path(**{"X": X, "y": y, "times": [1], **change})
