from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad_vec
from scipy.special import expit
from scipy.stats import ortho_group

from earlyfit import MaxMarginClassifier, gradient_path, ridge_path, theory
from earlyfit.theory import GaussianLogisticModel, HypothesisError

REFERENCE_VALUES = [
    ((1, 1, 1), (0.5994382192, 0.3251431747, 0)),
    ((1, 0.5, 1), (0.7027487013, 0.4164903908, 0.04390142045)),
    ((4, -1, 2.25), (1.244442112, 0.5711382306, 0.2256544907)),
    ((1e6, 800, 1), (233.6461653, 0.3633681204, 0.1563484569)),
    ((1e12, 1e6, 1), (192321.3163, 0.3251431747, 0.1185218116)),
    ((1e6, 99000, 1e4), (4.055023748, 0.04541869391, 0.04103462999)),
]


def metrics(model, w):
    return np.array([model.risk(w), model.error(w), model.calibration_error(w)])


def metrics_at(a, b, c):
    model = GaussianLogisticModel([1, 1], [c**0.5, 0])
    return metrics(model, [b / c**0.5, max(a - b**2 / c, 0) ** 0.5])


def by_quadrature(a, b, c):
    """Integrate over the score by adaptive quadrature, and over the rest of the true score."""
    rest = np.linspace(-9, 9, 6001)
    rest_weights = np.exp(-(rest**2) / 2) / np.exp(-(rest**2) / 2).sum()

    def integrand(g):
        score, truth = a**0.5 * g, (b * g + max(a * c - b**2, 0) ** 0.5 * rest) / a**0.5
        chance = expit(truth)
        positive = rest_weights @ chance
        loss = positive * np.logaddexp(0, -score) + (1 - positive) * np.logaddexp(0, score)
        wrong = positive if g < 0 else 1 - positive
        values = [loss / max(1, a**0.5), wrong, rest_weights @ (expit(score) - chance) ** 2]
        return np.array(values) * np.exp(-(g**2) / 2) / np.sqrt(2 * np.pi)

    cuts = np.minimum(np.outer([0, 1, 4, 12, 50], [a**-0.5, c**-0.5]), 9)
    cuts = np.unique([*cuts.ravel(), *-cuts.ravel(), -9, 9])
    total = sum(quad_vec(integrand, *ends, epsabs=1e-14, epsrel=0)[0] for ends in pairwise(cuts))
    return total * [max(1, a**0.5), 1, 1]


def small_model(seed=0, d=6):
    rng = np.random.default_rng(seed)
    return GaussianLogisticModel(rng.uniform(0.1, 2, d), rng.standard_normal(d))


@pytest.mark.parametrize(("moments", "values"), REFERENCE_VALUES)
def test_metrics_match_their_reference_values(moments, values):
    assert_allclose(metrics_at(*moments), values, rtol=5e-10, atol=1e-13)


@pytest.mark.parametrize("a", [1e-4, 1, 1e4, 1e12])
@pytest.mark.parametrize(("cosine", "c"), [(-0.6, 0.01), (0.3, 2), (0.99, 1e4)])
def test_metrics_match_adaptive_quadrature(a, cosine, c):
    moments = a, cosine * np.sqrt(a * c), c
    assert_allclose(metrics_at(*moments), by_quadrature(*moments), rtol=1e-11, atol=1e-12)


def test_a_full_covariance_gives_the_averages_over_its_own_samples():
    rng = np.random.default_rng(0)
    root, truth, w = rng.standard_normal((4, 3)), *rng.standard_normal((2, 4))
    model = GaussianLogisticModel.from_covariance(root @ root.T, truth)
    X, y = model.sample(400_000, seed=1)
    assert_allclose(np.cov(X.T), root @ root.T, atol=0.03)
    margins, miss = y * (X @ w), expit(X @ w) - expit(X @ truth)
    averages = np.mean([np.logaddexp(0, -margins), margins <= 0, miss**2], axis=1)
    assert_allclose(metrics(model, w), averages, rtol=0.01)


def test_head_ranks_by_share_of_the_signal_in_any_basis():
    spectrum, truth = np.array([4, 1, 0.25]), np.array([0.1, 1, -3])
    rotation = ortho_group.rvs(3, random_state=0)
    plain = GaussianLogisticModel(spectrum, truth)
    turned = plain.from_covariance(rotation * spectrum @ rotation.T, rotation @ truth)
    for k, head in enumerate([[0, 0, 0], [0, 0, -3], [0, 1, -3], truth]):
        assert_array_equal(plain.head(k), head)
        assert_allclose(turned.tail(k), rotation @ (truth - head), atol=1e-12)


def test_a_path_is_its_points_one_by_one():
    model = small_model()
    X, y = model.sample(30)
    for path in gradient_path(X, y, times=[0, 1, 9]), ridge_path(X, y, penalties=[1, 2]):
        assert_allclose(metrics(model, path).T, [metrics(model, w) for w in path.coef], atol=1e-14)
    assert_allclose(metrics(model, np.zeros(6))[:2], [np.log(2), 1])


def test_the_four_terms_are_as_defined_and_sum_to_the_excess_risk():
    model = small_model()
    X, y = model.sample(30)
    path, head = gradient_path(X, y, times=[0, 1, 99]), model.head(2)
    terms = model.decompose(X, y, path, head)
    assert_allclose(sum(terms), model.excess_risk(path))
    assert_allclose(terms.generalization, model.risk(path) - path.loss, atol=1e-12)
    assert_allclose(terms.optimization, path.loss - np.logaddexp(0, -y * (X @ head)).mean())
    assert_allclose(terms.approximation, model.excess_risk(head))
    assert_allclose(model.decompose(X, y, path.coef[1], head), np.array(terms)[:, 1])


def test_limits_are_the_metrics_far_along_the_direction():
    model, unit = small_model(), np.ones(6) / 6**0.5
    assert_allclose(model.limits(3 * unit), metrics(model, 1e9 * unit) / [1e9, 1, 1], rtol=1e-7)
    with pytest.raises(HypothesisError, match="positive variance"):
        model.limits(np.zeros(6))


@given(st.integers(0, 10**6), st.floats(-8, 6))
def test_the_chain_and_the_approximation_hold_for_any_weights(seed, log_size):
    model = small_model(seed)
    moves = 10**log_size * np.random.default_rng(seed + 1).standard_normal((20, 6))
    w = np.r_[moves, moves + model.w_star, [model.w_star]]
    assert theory.check_error_chain(model, w)
    assert theory.check_approximation(model, w)


def test_the_risk_bounds_are_tight_where_probabilities_are_near_a_half():
    model = GaussianLogisticModel([1e-4], [1])
    chain, approximation = (
        theory.check_error_chain(model, [2]),
        theory.check_approximation(model, [2]),
    )
    for bound in chain["calibration by risk"], approximation["approximation"]:
        assert_allclose(bound.left, bound.right, rtol=1e-3)


@pytest.mark.parametrize(
    ("check", "metric", "factor", "broken"),
    [
        (theory.check_error_chain, "calibration_error", 0.01, "error by calibration"),
        (theory.check_error_chain, "excess_risk", 0.01, "calibration by risk"),
        (theory.check_approximation, "excess_risk", 100, "approximation"),
    ],
)
def test_bounds_that_no_weights_can_break_catch_a_wrong_metric(check, metric, factor, broken):
    model = small_model()
    right = getattr(model, metric)
    setattr(model, metric, lambda w: factor * right(w))
    assert check(model, -model.w_star).broken == [broken]


def test_the_chain_refuses_zero_where_it_is_false():
    model = GaussianLogisticModel([1], [0.01])
    assert model.excess_error([0]) ** 2 > 4 * model.calibration_error([0])
    with pytest.raises(HypothesisError, match="positive variance"):
        theory.check_error_chain(model, [0])


def test_rates_follow_their_formulas_and_rows_stay_within_their_bound():
    model, delta = GaussianLogisticModel([2, 1], [3, 2]), np.exp(-2)
    log = np.log(100) + 2
    assert_allclose(theory.risk_rate(model, 100, 1, delta), [27**0.5 / 10 * log, 4])
    assert_allclose(theory.uniform_deviation_rate(model, 100, 5, delta), (8 * log) ** 0.5 / 2)
    assert_allclose(theory.row_size_bound(model, 100, delta), 12.12)
    sizes = np.square(model.sample(5000)[0]).sum(axis=1)
    assert np.mean(sizes > theory.row_size_bound(model, 1, delta)) <= delta


def test_excess_risk_at_the_oracle_stop_falls_with_its_rate():
    model = GaussianLogisticModel(np.arange(1, 51.0) ** -2, np.ones(50))
    stops = [[model.oracle_stop(*model.sample(n, s), 10) for s in range(5)] for n in (50, 2000)]
    few, many = (np.mean([model.excess_risk(stop)[-1] for stop in row]) for row in stops)
    assert many < few / 2
    assert sum(theory.risk_rate(model, 2000, 10)) < sum(theory.risk_rate(model, 50, 10)) / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianLogisticModel([1, -1], [1, 1]), "none negative"),
        (lambda: GaussianLogisticModel(np.eye(2), [1, 1]), "from_covariance"),
        (lambda: GaussianLogisticModel([1, 1], [1]), "w_star has shape"),
        (lambda: GaussianLogisticModel.from_covariance([[1, 1], [0, 1]], [1, 1]), "symmetric"),
        (lambda: GaussianLogisticModel.from_covariance([[1, 2], [2, 1]], [1, 1]), "semi-definite"),
        (lambda: small_model().risk([1, 2]), "2 features"),
        (lambda: small_model().risk([np.nan] * 6), "NaN"),
        (lambda: small_model().head(7), "k == 7"),
        (lambda: theory.risk_rate(small_model(), 10, 1, delta=1), "delta"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class TestExperimentOfWuBartlettTelgarskyAndYu:
    model = GaussianLogisticModel(np.arange(1, 2001.0) ** -2, np.arange(2000) < 100)

    @pytest.fixture(scope="class")
    @classmethod
    def sample(cls):
        return cls.model.sample(1000, seed=0)

    def excesses(self, w):
        model = self.model
        return np.c_[model.excess_risk(w), model.excess_error(w), model.calibration_error(w)]

    def test_the_model_and_its_sample(self, sample):
        model, rng = self.model, np.random.default_rng(0)
        X = rng.standard_normal((1000, 2000)) * np.sqrt(model.spectrum)
        assert_array_equal(sample[0], X)
        assert_array_equal(sample[1], np.where(rng.random(1000) < expit(X @ model.w_star), 1, -1))
        assert_allclose(model.variance(model.w_star), 1.634983900, atol=5e-10)
        assert_allclose(metrics(model, model.w_star), [0.558949365, 0.289898135, 0], atol=5e-10)
        step_size = gradient_path(*sample, method="gd", times=[0]).step_size
        assert 1 / step_size == pytest.approx(0.2557, abs=5e-5)

    def test_descent(self, sample):
        times = [10, 1000, *range(1001, 1050), 10_000]
        path = gradient_path(*sample, method="gd", step_size=1, times=times)
        table = [
            [0.041714122, 0.029444490, 0.017127185],
            [0.010805745, 0.008402227, 0.004424235],
            [0.023967456, 0.019362385, 0.009911136],
        ]
        assert_allclose(self.excesses(path)[[0, 1, -1]], table, rtol=0, atol=5e-10)
        assert path.times[self.model.excess_risk(path).argmin()] == 1022

    @pytest.mark.parametrize(("k", "time"), [(1, 4), (10, 54), (100, 142)])
    def test_oracle_stop(self, sample, k, time):
        assert_allclose(self.model.oracle_stop(*sample, k, step_size=1).times, [time - 1, time])

    def test_flow(self, sample):
        X, y = sample
        path = gradient_path(X, y, method="flow", times=[1e6, 1e7, 1e9], tol=1e-5)
        found = self.excesses(path)[[0, 2]]
        assert_allclose(found[:, 0], [0.2993, 3.179], rtol=3e-4)
        assert_allclose(found[:, 1:], [[0.0742, 0.0746], [0.0962, 0.1697]], atol=6e-5)
        assert ((path.coef @ X.T * y).min(axis=1) > 0).tolist() == [False, True, True]

    def test_limit(self, sample):
        model = self.model
        limits = model.limits(MaxMarginClassifier(fit_intercept=False).fit(*sample).coef_[0])
        excess_error = limits.error - model.error(model.w_star)
        assert_allclose([excess_error, limits.calibration_error], [0.1010386, 0.2014151], atol=5e-8)
        condition = theory.support_vector_condition(*sample)
        assert (len(condition.support), condition.support_rank, condition.rank) == (635, 635, 1000)
        assert not condition

    def test_ranges_over_ten_seeds(self):
        found, times = [], np.geomspace(50, 3000, 30)
        for seed in range(10):
            X, y = self.model.sample(1000, seed)
            excess = self.model.excess_risk(gradient_path(X, y, times=times))
            limit = MaxMarginClassifier(fit_intercept=False).fit(X, y)
            error = self.model.excess_error(limit.coef_[0])
            found.append([excess.min(), times[excess.argmin()], error, len(limit.support_)])
        risks, stops, errors, supports = np.sort(found, axis=0)[[0, -1]].T
        assert_allclose(risks, [0.008, 0.016], atol=5e-4)
        assert_allclose(stops, [200, 1000], rtol=0.25)
        assert_allclose(errors, [0.08, 0.11], atol=5e-3)
        assert_array_equal(supports, [584, 635])
