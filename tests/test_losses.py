import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from earlyfit._core.losses import Exponential, Logistic, Softmax, Squared

RNG = np.random.default_rng(0)
SIGNS, LABELS, NUMBERS = RNG.choice([-1.0, 1.0], 9), np.arange(9) % 4, RNG.normal(size=(3, 9))
CASES = {
    Logistic: (1, SIGNS, lambda s: np.logaddexp(0, -SIGNS * s[:, 0])),
    Exponential: (1, SIGNS, lambda s: np.exp(-SIGNS * s[:, 0])),
    Softmax: (4, LABELS, lambda s: logsumexp(s, axis=1) - s[:, LABELS, np.arange(9)]),
    Squared: (3, NUMBERS, lambda s: ((s - NUMBERS) ** 2).sum(axis=1) / 2),
}


def differences(formula, scores, direction, h=1e-3):
    f = [formula(scores + k * h * direction) for k in range(-2, 3)]
    return (
        (f[3] - f[1]) / (2 * h),
        (f[3] - 2 * f[2] + f[1]) / h**2,
        (f[4] - 2 * f[3] + 2 * f[1] - f[0]) / (2 * h**3),
    )


@pytest.mark.parametrize("loss", CASES)
def test_value_and_derivatives_match_the_formula(loss):
    n_outputs, targets, formula = CASES[loss]
    rng = np.random.default_rng(1)
    scores, direction = rng.normal(size=(2, 2, n_outputs, 9))
    weights = rng.random((2, 1, 9))
    at = loss(scores.copy(), targets)
    first, second, third = differences(formula, scores, direction)
    assert_allclose(at.value(), formula(scores), rtol=1e-12)
    assert_allclose((at.slope(weights) * direction).sum(axis=1), first * weights[:, 0], atol=1e-4)
    assert_allclose((at.bend(direction) * direction).sum(axis=1), second, atol=1e-4)
    if loss in (Logistic, Softmax):
        assert_allclose(at.along(direction), (first, second, third), atol=1e-4)


def test_confident_float32_residuals_do_not_round_to_zero():
    ones = np.ones((1, 1, 1), np.float32)
    binary = Logistic(30 * ones, ones[0, 0])
    several = Softmax(np.array([[[30], [0], [0]]], np.float32), np.array([0]))
    assert_allclose([binary.value(), -binary.slope(ones)[0]], np.exp(-30), rtol=1e-5)
    assert_allclose(several.slope(ones).ravel(), np.array([-2, 1, 1]) * np.exp(-30), rtol=1e-5)
    assert_allclose(several.value(), 2 * np.exp(-30), rtol=1e-5)


def test_huge_wrong_scores_cost_their_size():
    scores = np.array([[[1e4], [0]]], np.float32)
    assert Logistic(scores[:, :1], -np.ones(1, np.float32)).value() == pytest.approx(1e4)
    assert Softmax(scores, np.array([1])).value() == pytest.approx(1e4)
