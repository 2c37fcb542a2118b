import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from path_problems import IDLE_SUPPORT, SHAPES, STORES, THREE_POINTS, known_margin, signed
from scipy.linalg import null_space

from earlyfit import gradient_path, ridge_path, theory
from earlyfit.theory import HypothesisError

SEEDS = pytest.mark.parametrize("seed", range(3))
DESCENTS = pytest.mark.parametrize(
    ("method", "loss"),
    [("gd", "logistic"), ("gd", "squared")]
    + [("flow", loss) for loss in ("logistic", "squared", "exponential")],
)
MARGIN_CHECKS = {
    "flow": theory.check_flow_margin,
    "normalized": theory.check_normalized_margin,
    "accelerated": theory.check_accelerated_margin,
}
ONES = np.ones(3)


def descent(X, y, method, loss, **options):
    times = np.geomspace(1e-3, 1e12 if method == "flow" else 2e3, 12)
    return gradient_path(X, y, method=method, loss=loss, times=times, **options)


def margin_path(X, y, method, **options):
    times = np.geomspace(1e-3, 1e24, 28) if method == "flow" else np.arange(301)
    return gradient_path(X, y, method=method, times=times, **{"loss": "exponential", **options})


@DESCENTS
@SHAPES
@SEEDS
def test_descent_obeys_the_basic_inequality_and_stays_near_ridge(method, loss, shape, seed):
    X, y = signed(*shape, seed=seed)
    start, reference = np.random.default_rng(seed).standard_normal((2, shape[1]))
    weights = [None, np.arange(len(y)) % 3, None][seed]
    path = descent(X, y, method, loss, sample_weight=weights)
    assert theory.check_ridge_comparison(X, y, path)
    assert theory.check_basic_inequality(X, y, path, path.coef[-4])
    path = descent(X, y, method, loss, sample_weight=weights, start=start)
    assert theory.check_basic_inequality(X, y, path, reference)


@STORES
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_several_targets_in_any_storage(store, dtype):
    X, y = signed(20, 60)
    X, Y = store(X.astype(dtype)), np.c_[y, X[:, 0]]
    path = descent(X, Y, "gd", "squared")
    assert theory.check_basic_inequality(X, Y, path, path.coef[-1])
    assert theory.check_ridge_comparison(X, Y, path)


def test_both_sides_on_a_line_worked_by_hand():
    path = gradient_path([[1.0]], [1.0], loss="squared", method="gd", step_size=0.5, times=[0, 1])
    basic = theory.check_basic_inequality([[1.0]], [1.0], path, [2])["basic inequality"]
    assert_allclose([basic.times, basic.left, basic.right], [[1], [1 / 32 + 25 / 32], [2.5]])
    ridge = theory.check_ridge_comparison([[1.0]], [1.0], path)
    sides = [[each.left[0], each.right[0]] for each in ridge.values()]
    root = 2**0.5
    assert_allclose(sides, [[0.25, 0.75 / root], [1 / root, 1], [2 - root, 1.5], [1.5, 2 + root]])


def test_a_path_run_backwards_breaks_the_basic_inequality():
    X, y = signed(20, 60)
    path = descent(X, y, "flow", "logistic")
    check = theory.check_basic_inequality(X, y, replace(path, coef=path.coef[::-1]), path.coef[5])
    assert not check
    assert check.broken == ["basic inequality", "loss never rises"]


@pytest.mark.parametrize(
    ("factor", "broken"), [(-1, "angle"), (0.1, "norm from below"), (9, "norm from above")]
)
def test_a_stretched_path_is_far_from_ridge(factor, broken):
    X, y = signed(20, 60)
    path = descent(X, y, "flow", "logistic")
    check = theory.check_ridge_comparison(X, y, replace(path, coef=factor * path.coef))
    assert check.broken == ["distance", broken]


@SEEDS
@STORES
@pytest.mark.parametrize("method", MARGIN_CHECKS)
def test_margin_rates_hold(seed, store, method):
    X, y, _ = known_margin(seed)
    check = MARGIN_CHECKS[method](store(X), y, margin_path(store(X), y, method))
    assert check
    assert min(len(each.times) for each in check.values()) > 20


@pytest.mark.parametrize("method", MARGIN_CHECKS)
def test_margin_rates_hold_on_one_row_where_they_are_equalities(method):
    X, y = [[0.6, 0.8]], [1]
    assert MARGIN_CHECKS[method](X, y, margin_path(X, y, method))


def test_margin_bounds_at_time_ten_on_three_points():
    def sides(method, name):
        path = gradient_path(THREE_POINTS, ONES, loss="exponential", method=method, times=[10, 11])
        inequality = MARGIN_CHECKS[method](THREE_POINTS, ONES, path)[name]
        return inequality.left[0], inequality.right[0]

    gamma, log = 5**-0.5, np.log(3)
    expected = [
        ("flow", "loss from below", 0, 3 / 31),
        ("flow", "loss from above", 1, 3 / 7),
        ("flow", "norm from below", 0, np.log(7)),
        ("flow", "norm from above", 1, np.log(31) / gamma),
        ("flow", "margin", 0, gamma - log / np.log(7)),
        ("flow", "loss by the basic inequality", 1, 0.3 + np.log(10) ** 2 / 4),
        ("normalized", "margin", 0, gamma - (1 + log) / (10 * gamma)),
        ("normalized", "margin", 1, 4.162814577 / 2 / np.hypot(3.393344126, 4.162814577)),
        ("normalized", "dual", 1, 0.2 + log / 5),
        ("accelerated", "margin", 0, gamma - 4 * (1 + log) * (1 + np.log(121)) / (121 * gamma)),
        ("accelerated", "dual from above", 1, 0.2 + 8 * log / 121),
    ]
    for method, name, side, value in expected:
        assert sides(method, name)[side] == pytest.approx(value, abs=1e-5), name


@pytest.mark.parametrize("method", MARGIN_CHECKS)
def test_every_margin_inequality_is_broken_by_some_distorted_path(method):
    X, y, _ = known_margin(0)
    path, broken = margin_path(X, y, method), set()
    for factor in (-1, 0.01, 30):
        check = MARGIN_CHECKS[method](X, y, replace(path, coef=factor * path.coef))
        broken.update(check.broken)
    assert broken == set(check)


@SEEDS
@STORES
def test_the_oracle_stop_is_the_first_to_fit_as_well_and_stays_bounded(seed, store):
    X, y = signed(20, 60, seed=seed)
    reference = ridge_path(X, y, penalties=0.01)
    u, step = reference.coef[0], 1 / max(1, np.square(X).sum(axis=1).mean())
    stop = theory.oracle_stop(store(X), y, u, step_size=step)
    assert stop.loss[0] > reference.loss[0] >= stop.loss[1]
    whole = gradient_path(X, y, method="gd", step_size=step, times=step * np.arange(400))
    for path in (whole, stop):
        check = theory.check_boundedness(store(X), y, path, u)
        assert check
        assert_allclose(check["at the stop"].times, stop.times[1:])
        assert_allclose(check["at the stop"].right, 1 + np.linalg.norm(u))
    astray = replace(stop, coef=stop.coef + 99 * null_space(X)[:, 0])
    assert theory.check_boundedness(X, y, astray, u).broken == ["before the stop", "at the stop"]


def test_the_oracle_stop_at_its_extremes():
    for reference in ([0, 0], [-1, -1]):
        assert theory.oracle_stop(THREE_POINTS, ONES, reference).times.tolist() == [0]
    with pytest.raises(ValueError, match="Raise max_steps"):
        theory.oracle_stop(THREE_POINTS, ONES, [99, 99], max_steps=9)
    with pytest.raises(HypothesisError, match="smoothness"):
        theory.oracle_stop(THREE_POINTS, ONES, [1, 1], step_size=99)


@STORES
def test_support_vector_condition(store):
    condition = theory.support_vector_condition(store(THREE_POINTS), ONES)
    assert condition
    assert condition.support.tolist() == [0, 1]
    assert not theory.support_vector_condition(store(IDLE_SUPPORT), [1, 1])
    assert theory.support_vector_condition(store(np.c_[THREE_POINTS, THREE_POINTS]), ONES)
    with pytest.raises(HypothesisError, match="separable"):
        theory.support_vector_condition(store(np.ones((2, 2))), [1, -1])


@pytest.mark.parametrize(
    ("X", "distances"),
    [(IDLE_SUPPORT, [0.272, 0.789, 1.612, 2.554]), (THREE_POINTS, [0.224, 0.096, 0.046, 0.023])],
)
def test_distance_to_the_ridge_path_depends_on_the_support_vectors(X, distances):
    y = np.ones(len(X))
    path = gradient_path(X, y, method="flow", times=[1e3, 1e6, 1e12, 1e24])
    nearest = theory.nearest_ridge(X, y, path)
    assert_allclose(nearest.distances, distances, atol=5e-4)
    ridge = ridge_path(X, y, penalties=nearest.penalties)
    assert_allclose(np.linalg.norm(path.coef - ridge.coef, axis=1), nearest.distances, rtol=1e-5)
    assert_allclose(nearest.penalties * path.times * np.log(path.times), 1, atol=0.9)


def basic(X, y, path):
    return theory.check_basic_inequality(X, y, path, [1, 2])


def bounded(X, y, path):
    return theory.check_boundedness(X, y, path, [1, 2])


GD, FLOW = {"method": "gd", "step_size": 1}, {"method": "flow", "loss": "exponential"}


@pytest.mark.parametrize(
    ("check", "options", "hypothesis"),
    [
        (basic, {"method": "chebyshev"}, "the method is"),
        (basic, {**GD, "step_size": 8}, "at most 1 / smoothness"),
        (basic, {**GD, "loss": "exponential"}, "the loss is smooth"),
        (basic, {**GD, "times": [0]}, "a time after 0"),
        (theory.check_ridge_comparison, {**GD, "start": [1, 0]}, "starts at zero"),
        (theory.check_ridge_comparison, {**GD, "X": 0 * THREE_POINTS}, "leaves zero"),
        (bounded, {**GD, "step_size": 1.5}, "mean |x|²"),
        (bounded, {**GD, "loss": "squared"}, "the loss is logistic"),
        (bounded, {**GD, "y": -ONES}, "the stop is after time 0"),
        (bounded, GD, "the step before"),
        (bounded, {**GD, "times": [1, 2]}, "records the stop"),
        (theory.check_flow_margin, {"method": "flow"}, "the loss is exponential"),
        (theory.check_flow_margin, {**FLOW, "X": 2 * THREE_POINTS}, "no row is longer than 1"),
        (theory.check_flow_margin, {**FLOW, "y": [1, 1, -1]}, "separable"),
        (theory.check_flow_margin, {**FLOW, "sample_weight": [1, 2, 3]}, "no weights"),
        (theory.check_normalized_margin, {"method": "normalized", "step_size": 2}, "at most 1"),
        (theory.check_accelerated_margin, {"method": "accelerated", "step_size": 0.5}, "size is 1"),
    ],
)
def test_the_hypothesis_that_fails_is_named(check, options, hypothesis):
    options = {"X": THREE_POINTS, "y": ONES, "times": [2, 100], **options}
    with pytest.raises(HypothesisError) as raised:
        check(options["X"], options["y"], gradient_path(**options))
    assert hypothesis in raised.value.hypothesis
    assert hypothesis in str(pickle.loads(pickle.dumps(raised.value)))


def test_input_that_does_not_go_with_the_path_is_named():
    path = gradient_path(THREE_POINTS, ONES, times=[1], **GD)
    with pytest.raises(ValueError, match="on which the path was run"):
        basic(np.eye(3), ONES, path)
    with pytest.raises(ValueError, match="reference must be"):
        theory.check_basic_inequality(THREE_POINTS, ONES, path, [1])
    with pytest.raises(TypeError, match="gradient_path"):
        basic(THREE_POINTS, ONES, path.coef)


def test_rows_of_very_different_lengths_both_support():
    # Orthogonal rows are all support vectors, here with multipliers 1 and 1e8.
    assert theory.support_vector_condition([[1, 0], [0, 1e-4]], [1, 1])


def test_an_inequality_with_no_time_to_test_does_not_claim_to_hold():
    X, y = np.eye(3), ONES
    path = gradient_path(X, y, loss="exponential", method="accelerated", times=[10, 100])
    assert "dual from above: not tested" in repr(theory.check_accelerated_margin(X, y, path))


@pytest.mark.parametrize("check", [theory.check_error_chain, theory.check_approximation])
def test_the_risk_bounds_take_a_ridge_path(check):
    model = theory.GaussianLogisticModel(ONES, ONES)
    ridge = ridge_path(*model.sample(20), penalties=[1, 0.1])
    for found, bare in zip(
        check(model, ridge).values(), check(model, ridge.coef).values(), strict=True
    ):
        assert_allclose([found.times, found.left, found.right], [[1, 10], bare.left, bare.right])
