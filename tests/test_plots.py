import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve

from earlyfit import EarlyStopClassifier, EarlyStopRegressor, MinNormRegressor, load, save
from earlyfit.plots import (
    CoefficientPathDisplay,
    LossPathDisplay,
    ReliabilityDisplay,
    StrongestFeaturesDisplay,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
SCORE = X @ [0.5, -2, 0, 1]
LABELS = RNG.random(400) < expit(SCORE)
TARGETS = np.column_stack([SCORE, X[:, 2]]) + RNG.normal(size=(400, 2)) / 2


def axes():
    return Figure(layout="constrained").subplots()


def draw_all(model, y):
    """Return each display's figure, rendered."""
    displays = [LossPathDisplay, CoefficientPathDisplay, StrongestFeaturesDisplay]
    drawn = [display.from_estimator(model, ax=axes()) for display in displays]
    drawn.append(ReliabilityDisplay.from_estimator(model, y, ax=axes()))
    for display in drawn:
        display.figure_.savefig(io.StringIO(), format="svg")
    return drawn


def test_the_loss_path_marks_each_targets_stop():
    model = EarlyStopRegressor().fit(X, TARGETS)
    display = LossPathDisplay.from_estimator(model, target=1, ax=axes())
    assert_array_equal(display.train_line_.get_ydata(), model.path_.train_loss[:, 1])
    assert_array_equal(display.held_out_line_.get_ydata(), model.path_.held_out_loss[:, 1])
    assert display.stop_line_.get_xdata()[0] == model.stop_time_[1]
    unjudged = EarlyStopRegressor(stop=1.0).fit(X, SCORE)
    assert LossPathDisplay.from_estimator(unjudged, ax=axes()).held_out_line_ is None


def test_features_are_ranked_alike_in_any_units(tmp_path):
    stretched = X * [1e-3, 1e3, 1e-6, 1]
    save(EarlyStopRegressor().fit(stretched, SCORE), tmp_path / "model")
    for arguments in (
        [load(tmp_path / "model")],
        [MinNormRegressor().fit(stretched, SCORE), stretched],
    ):
        display = StrongestFeaturesDisplay.from_estimator(*arguments, n_features=3, ax=axes())
        assert display.names.tolist() == ["x1", "x3", "x0"]
        widths = [bar.get_width() for bar in display.bars_]
        assert_allclose(widths, X.std(axis=0)[[1, 3, 0]] * [-2, 1, 0.5], rtol=1e-2)


def test_coefficient_paths_pass_through_the_model():
    model = EarlyStopRegressor().fit(X, TARGETS)
    display = CoefficientPathDisplay.from_estimator(model, n_features=1, target=1, ax=axes())
    assert display.names.tolist() == ["x2"]
    at_stop = np.interp(model.stop_time_[1], *display.lines_[0].get_data())
    assert_allclose(at_stop, model.coef_[1, 2] * X[:, 2].std())


def test_each_feature_is_shown_with_its_class():
    model = EarlyStopClassifier().fit(X, np.array(list("abc"))[X[:, :3].argmax(axis=1)])
    display = StrongestFeaturesDisplay.from_estimator(model, n_features=3, ax=axes())
    labels = {label.get_text() for label in display.ax_.get_yticklabels()}
    assert labels == {"x0 → a", "x1 → b", "x2 → c"}


def test_reliability_agrees_with_scikit_learn_and_scipy():
    model = EarlyStopClassifier().fit(X, LABELS)
    display = ReliabilityDisplay.from_estimator(model, LABELS, ax=axes())
    curve = calibration_curve(LABELS, model.oof_proba_[:, 1], n_bins=10, strategy="quantile")
    assert_allclose([display.observed, display.predicted], curve)
    interval = binomtest(round(display.observed[4] * 40), 40).proportion_ci(method="wilson")
    assert_allclose([display.low[4], display.high[4]], interval, atol=1e-4)


def test_reliability_follows_the_weights():
    weights = np.where(X[:, 0] > 1, 0, np.where(LABELS, 3.0, 1))
    model = EarlyStopClassifier().fit(X, LABELS, weights)
    weighted = ReliabilityDisplay.from_estimator(model, LABELS, weights, ax=axes())
    unweighted = ReliabilityDisplay.from_estimator(model, LABELS, ax=axes())
    assert abs((weighted.observed - weighted.predicted).mean()) < 0.02
    assert (unweighted.observed - unweighted.predicted).mean() < -0.1


def test_a_regressor_shows_observed_against_predicted():
    model = EarlyStopRegressor().fit(X, TARGETS)
    display = ReliabilityDisplay.from_estimator(model, TARGETS, target=1, ax=axes())
    order = model.oof_prediction_[:, 1].argsort()
    assert_allclose(display.observed, TARGETS[order, 1].reshape(10, 40).mean(axis=1))
    assert_array_equal(np.sort(display.points[:, 1]), np.sort(TARGETS[:, 1]))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_names_stay_text(n_classes):
    # As mathtext these would fail to parse, and a legend would hide one that starts with _.
    frame = pd.DataFrame(X, columns=["$a^$", r"_$\nope$", "two\nlines", "$^$" * 90])
    y = np.array([r"$\x$", r"$\y$", r"$\z$"])[X[:, :n_classes].argmax(axis=1)]
    paths = draw_all(EarlyStopClassifier().fit(frame, y), y)[1]
    assert any(text.get_text().startswith(r"_$\nope$") for text in paths.ax_.get_legend().texts)


def test_a_model_that_learnt_nothing_is_drawn():
    model = EarlyStopRegressor().fit(X, np.ones(400))
    assert len(draw_all(model, np.ones(400))[2].names) == 0


@pytest.mark.parametrize(
    ("display", "model", "arguments", "message"),
    [
        (LossPathDisplay, MinNormRegressor(), {}, "has no path"),
        (LossPathDisplay, EarlyStopRegressor(), {"target": 1}, "from 0 to 0"),
        (StrongestFeaturesDisplay, MinNormRegressor(), {}, "training rows as X"),
        (StrongestFeaturesDisplay, EarlyStopRegressor(), {"n_features": 0}, "at least 1"),
        (CoefficientPathDisplay, EarlyStopRegressor(kernel="rbf"), {}, "kernel='linear'"),
        (ReliabilityDisplay, EarlyStopRegressor(stop=1.0), {"y": LABELS}, "no out-of-fold"),
        (ReliabilityDisplay, EarlyStopClassifier(), {"y": LABELS[:9]}, "y of the fit"),
        (ReliabilityDisplay, EarlyStopClassifier(), {"y": LABELS + 5}, "labels other than"),
    ],
)
def test_what_cannot_be_drawn_is_refused(display, model, arguments, message):
    with pytest.raises(ValueError, match=message):
        display.from_estimator(model.fit(X, LABELS), **arguments, ax=axes())
