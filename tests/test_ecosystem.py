import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import classes, loss_on
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from typer.testing import CliRunner

from earlyfit import EarlyStopClassifier, EarlyStopRegressor
from earlyfit._cli import app

X, Y = classes(90, 20, n_classes=3, signal=4)


@parametrize_with_checks(
    [
        EarlyStopClassifier(),
        EarlyStopClassifier(calibrate=False, stop="1se"),
        EarlyStopClassifier(kernel="rbf"),
        EarlyStopRegressor(),
        EarlyStopRegressor(kernel="rbf"),
    ]
)
@pytest.mark.filterwarnings("default")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_pickle_and_clone():
    pipeline = make_pipeline(StandardScaler(), EarlyStopClassifier())
    search = GridSearchCV(pipeline, {"earlystopclassifier__stop": [0, "cv"]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"earlystopclassifier__stop": "cv"}
    best = search.best_estimator_
    for twin in (pickle.loads(pickle.dumps(best)), clone(best).fit(X, Y)):
        assert_array_equal(twin.predict_proba(X), best.predict_proba(X))


@pytest.mark.parametrize("cv", ["auto", GroupKFold(3)])
def test_groups_arrive_through_metadata_routing(cv):
    groups = np.arange(90) // 6
    direct = EarlyStopClassifier(cv=cv).fit(X, Y, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        model = EarlyStopClassifier(cv=cv).set_fit_request(groups=True)
        make_pipeline(model).fit(X, Y, groups=groups)
    assert_array_equal(model.oof_proba_, direct.oof_proba_)
    assert not np.allclose(model.oof_proba_, EarlyStopClassifier().fit(X, Y).oof_proba_)


def test_callbacks_see_each_checkpoint(capsys):
    model = EarlyStopClassifier(stop="1se", scale=False, verbose=1).set_callbacks(ProgressBar())
    model.fit(X, Y)
    printed = capsys.readouterr()
    assert "EarlyStopClassifier" in printed.out
    assert printed.err.count("held-out loss") == len(model.path_.times) - 1


class HaltAtSecond(FitCallback):
    def __init__(self):
        self.losses = []

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.losses.append(loss_on(fitted_estimator, X, Y))
        return len(self.losses) == 2


def test_a_callback_gets_working_models_and_can_halt():
    callback = HaltAtSecond()
    model = EarlyStopClassifier().set_callbacks(callback).fit(X, Y)
    assert model.path_.ended == "callback"
    on_path = [loss_on(model.at(time), X, Y) for time in model.path_.times[1:]]
    assert_allclose(callback.losses, [*on_path, loss_on(model, X, Y)])


def test_import_and_fit_change_no_global_state():
    script = """
import os, sys, warnings
import earlyfit._cli
assert not {"numpy", "scipy", "sklearn"} & set(sys.modules)
import numpy as np, sklearn.callback, sklearn.model_selection, threadpoolctl
def state():
    return repr((dict(os.environ), warnings.filters, np.geterr(), np.random.get_state(),
                 sklearn.get_config(), threadpoolctl.threadpool_info()))
before = state()
from earlyfit import *
EarlyStopClassifier().fit(np.arange(40.0)[:, None], np.arange(40) % 2)
assert state() == before
assert not {"matplotlib", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_demo_shows_that_running_on_hurts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["demo"])
    assert "malignant" in (tmp_path / "earlyfit-demo.html").read_text(encoding="utf-8")
    rows = [line.rsplit(maxsplit=3) for line in result.output.splitlines()]
    losses = {row[0].strip(): row[2] for row in rows if len(row) == 4}
    early = float(losses["early stopping"])
    assert early < float(losses["descent run far past it"]) / 2
    assert early < float(losses["LogisticRegressionCV"]) * 1.1
    assert "gram" in result.output
