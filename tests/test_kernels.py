import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from problems import classes, loss_on
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import kernel_metrics, rbf_kernel
from sklearn.model_selection import cross_val_score

from earlyfit import EarlyStopClassifier, EarlyStopRegressor

BOTH = pytest.mark.parametrize("estimator", [EarlyStopClassifier, EarlyStopRegressor])
X_RINGS, Y_RINGS = make_circles(600, noise=0.12, factor=0.5, random_state=0)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@BOTH
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_polynomial_kernel_is_its_explicit_features(estimator, fit_intercept):
    X, y = classes(80, 4, n_classes=3)
    weights = np.random.default_rng(0).random(50)
    features = (X[:, :, None] * X[:, None]).reshape(80, -1)
    options = {"method": "gd", "step_size": 0.02, "stop": 2, "calibrate": False}
    explicit = estimator(**options, fit_intercept=fit_intercept).fit(features[:50], y[:50], weights)
    model = estimator(**options, fit_intercept=fit_intercept, kernel="poly", degree=2, gamma=1)
    model.fit(X[:50], y[:50], weights)
    # Each form estimates the intercept's pace for itself.
    assert_allclose(scores(model, X), scores(explicit, features), atol=0.05 * fit_intercept + 1e-9)
    assert_allclose(model.path_.norm[-1], explicit.path_.norm[-1], rtol=0.02 * fit_intercept + 1e-9)


@BOTH
def test_name_callable_precomputed_and_sparse_agree(estimator):
    X, y, new = X_RINGS[:150], Y_RINGS[:150], X_RINGS[150:]
    X[1], y[1] = X[0], y[0]
    weights = np.arange(150) % 5 > 0
    gamma = 1 / (2 * X[weights].var())
    expected = scores(estimator(kernel="rbf").fit(X, y, weights), new)
    by_function = estimator(kernel=lambda A, B: rbf_kernel(A, B, gamma)).fit(X, y, weights)
    gram = rbf_kernel(X, gamma=gamma)
    gram.flags.writeable = False
    precomputed = estimator(kernel="precomputed").fit(gram, y, weights)
    assert_allclose(scores(by_function, new), expected, atol=1e-2)
    assert_allclose(scores(precomputed, rbf_kernel(new, X, gamma)), expected, atol=1e-2)
    assert_allclose(
        scores(estimator(kernel="rbf").fit(sp.csr_array(X), y, weights), new), expected, atol=1e-2
    )
    assert not hasattr(precomputed, "coef_")


def test_rings_get_calibrated_probabilities():
    model = EarlyStopClassifier(kernel="rbf").fit(X_RINGS[:300], Y_RINGS[:300])
    assert loss_on(model, X_RINGS[300:], Y_RINGS[300:]) < 0.12
    assert_allclose(model.at(0).predict_proba(X_RINGS)[:, 1], Y_RINGS[:300].mean())
    model.fit(X_RINGS[:300], Y_RINGS[:300], X_val=X_RINGS[300:], y_val=Y_RINGS[300:])
    assert_allclose(model.path_.held_out_loss.min(), loss_on(model, X_RINGS[300:], Y_RINGS[300:]))
    assert (
        cross_val_score(
            EarlyStopClassifier(kernel="precomputed"), rbf_kernel(X_RINGS), Y_RINGS
        ).min()
        > 0.9
    )


@BOTH
@pytest.mark.parametrize("kernel", sorted(kernel_metrics()))
def test_every_named_kernel_learns_even_if_indefinite(estimator, kernel):
    X, y = classes(500, 4, signal=6)
    X = np.abs(X + 3)
    model = estimator(kernel=kernel, gamma=0.02).fit(X[:200], y[:200])
    assert np.mean((model.predict(X[200:]) > 0.5) == y[200:]) > 0.7


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_distance_kernels_survive_other_units_and_a_column_of_timestamps(kernel):
    X = X_RINGS / 100 + [1.7e6, 0]
    model = EarlyStopClassifier(kernel=kernel).fit(X[:300], Y_RINGS[:300])
    assert model.score(X[300:], Y_RINGS[300:]) > 0.95


@BOTH
def test_a_gram_matrix_too_large_for_memory_is_refused_with_the_remedy(estimator):
    X = np.arange(1_000_000.0)[:, None]
    with pytest.raises(MemoryError, match="Nystroem"):
        estimator(kernel="rbf").fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"kernel": "precomputed"}, np.eye(8, 3), "must be square"),
        ({"kernel": "precomputed"}, np.abs(np.arange(8) - np.arange(8)[:, None]), "not distances"),
        ({"kernel": "precomputed"}, np.tri(8), "not symmetric"),
        ({"kernel": lambda A, B: A}, np.eye(8, 7), "finite numbers, shaped"),
        ({"kernel": "rbf", "scale": True}, np.eye(8), "StandardScaler"),
        ({"kernel": "rbf"}, np.full((8, 2), np.nan), "NaN"),
    ],
)
def test_bad_kernels_say_what_to_change(options, X, message):
    with pytest.raises(ValueError, match=message):
        EarlyStopClassifier(**options).fit(X, np.arange(8) % 2)
