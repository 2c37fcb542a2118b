import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from path_problems import SHAPES, STORES, THREE_POINTS, known_margin, signed
from scipy.special import softmax

from earlyfit import gradient_path

METHODS = pytest.mark.parametrize("method", ["normalized", "accelerated"])


def every_step(seed, method, time_per_step, **options):
    """Return the margins and Z'q at steps 0 to 300, the iterates, and the hard margin."""
    X, y, margin = known_margin(seed)
    Z, times = X * y[:, None], time_per_step * np.arange(301)
    coef = gradient_path(X, y, method=method, times=times, **options).coef
    margins = (coef @ Z.T).min(axis=1) / np.maximum(np.linalg.norm(coef, axis=1), 1e-300)
    return margins, softmax(-coef @ Z.T, axis=1) @ Z, coef, margin


@pytest.mark.parametrize("options", [{}, {"loss": "exponential"}])
@pytest.mark.parametrize(
    ("method", "tenth"),
    [("normalized", [3.393344126, 4.162814577]), ("accelerated", [8.332659585, 13.71679104])],
)
def test_tenth_iterate_on_three_points(options, method, tenth):
    path = gradient_path(THREE_POINTS, np.ones(3), method=method, times=[10], **options)
    assert_allclose(path.coef, [tenth], rtol=1e-9)
    assert_allclose(path.loss, np.exp(-THREE_POINTS @ tenth).sum(), rtol=1e-7)
    assert path.n_iter == 10


@METHODS
@SHAPES
@STORES
def test_steps_are_the_textbook_loop_from_any_start(method, shape, store):
    X, y = signed(*shape)
    Z, start = X * y[:, None], np.linspace(-1, 1, shape[1])
    w, momentum = start, 0
    for step in range(20):
        move = softmax(-Z @ w) @ Z
        momentum = (momentum + move) * step / (step + 1) * (method == "accelerated")
        w = w + 0.5 * (momentum + move)
    time = 10 if method == "normalized" else 20
    path = gradient_path(store(X), y, method=method, step_size=0.5, times=time + 0.1, start=start)
    assert_allclose(path.times, [time])
    assert_allclose(path.coef[0], w, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("theta", [1, 0.25])
def test_normalized_steps_obey_the_proven_rates(seed, theta):
    margins, moves, _, margin = every_step(seed, "normalized", theta, step_size=theta)
    times = theta * np.arange(1, 301)
    assert (margins[1:] >= margin - (1 + np.log(30)) / (margin * times)).all()
    assert (np.square(moves[1:]).sum(axis=1) <= margin**2 + 2 * np.log(30) / times).all()


@pytest.mark.parametrize("seed", range(3))
def test_accelerated_steps_obey_the_proven_rates(seed):
    margins, moves, coef, margin = every_step(seed, "accelerated", 1)
    t = np.arange(1, 300)
    slack = 4 * (1 + np.log(30)) * (1 + 2 * np.log(t + 1)) / (margin * (t + 1) ** 2)
    assert (margins[t] >= margin - slack).all()
    momenta = coef[t + 1] - coef[t] - moves[t]
    squares = np.square(2 * momenta / t[:, None]).sum(axis=1)
    assert (margin**2 <= squares).all()
    assert (squares <= margin**2 + 8 * np.log(30) / (t + 1) ** 2).all()


@METHODS
def test_steps_go_on_after_the_loss_underflows(method):
    path = gradient_path(THREE_POINTS, np.ones(3), method=method, times=[4000])
    assert_array_equal(path.loss, [0])
    assert_allclose(path.coef[0, 1] / path.coef[0, 0], 2, rtol=0.01)


@METHODS
@STORES
def test_steps_too_long_for_the_rows_are_named(method, store):
    X, y = signed(200, 5)
    X = 50 * X
    longest = np.linalg.norm(X, axis=1).max()
    with pytest.raises(ValueError, match=f"no longer than 1, .* has length {longest:.3g}"):
        gradient_path(store(X), y, method=method, times=[100])
    for rows, step in (X / longest, 1), (X, longest**-2):
        times = [100 * step if method == "normalized" else 100]
        assert gradient_path(store(rows), y, method=method, step_size=step, times=times).loss < 200


@METHODS
def test_long_rows_are_allowed_while_the_loss_falls(method):
    assert gradient_path(5 * THREE_POINTS, np.ones(3), method=method, times=[20]).loss < 1e-6


@METHODS
def test_until_is_asked_at_every_step(method):
    seen = []
    path = gradient_path(
        THREE_POINTS,
        np.ones(3),
        method=method,
        times=[100],
        until=lambda time, coef, loss: seen.append(time) or time > 6.5,
    )
    assert_allclose(seen, np.arange(8))
    assert path.stopped
