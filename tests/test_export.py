import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frame_problems import FRAMES, as_pandas, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from earlyfit import (
    EarlyStopClassifier,
    EarlyStopRegressor,
    MaxMarginClassifier,
    MinNormRegressor,
    to_sklearn,
)

pytestmark = pytest.mark.filterwarnings("ignore::earlyfit.NotSeparableWarning")


def assert_converts(model, *batches):
    stored = pickle.dumps(to_sklearn(model))
    assert b"earlyfit" not in stored
    plain = pickle.loads(stored)
    for X in batches:
        if is_classifier(model):
            assert_array_equal(plain.predict(X), model.predict(X))
        numeric = ["decision_function", "predict_proba"] if is_classifier(model) else ["predict"]
        for method in numeric:
            assert hasattr(plain, method) == hasattr(model, method)
            if hasattr(model, method):
                expected = getattr(model, method)(X)
                assert_allclose(getattr(plain, method)(X), expected, atol=1e-9, strict=True)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(
    "model",
    [EarlyStopClassifier(), EarlyStopRegressor(), MaxMarginClassifier(), MinNormRegressor()],
    ids=str,
)
def test_every_linear_model_converts(model, several):
    columns, score = table()
    y = np.column_stack([score, score**2]) if several else score
    if is_classifier(model):
        y = np.array(["a", "b", "c"])[np.digitize(score, [0, 1] if several else [0])]
    for X in as_pandas(columns), score[:, None] + np.random.default_rng(0).normal(size=(120, 3)):
        assert_converts(clone(model).fit(X, y), X)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_the_pipeline_encodes_new_frames_alike(frame):
    (columns, score), (new, _) = table(), table(30, seed=1)
    new["job"][0], new["visits"][1], new["member"][2] = "pilot", None, None
    new = {"extra": list(range(30)), **dict(reversed(new.items()))}
    assert_converts(EarlyStopRegressor().fit(frame(columns), score), frame(new), pl.DataFrame(new))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([1, 2, None, 2]),
        pd.Categorical([1.0, 2.5, None, 2.5]),
        pd.Categorical([True, False, None, True]),
        pd.cut([1, 2, 3, 4], 2),
        pd.Series(["a", 1, None, "nan"], dtype=object),
        pd.Series([1.5, np.nan, None, 3], dtype=object),
        pd.Series([None] * 4, dtype="string"),
        pd.Series([np.nan] * 4),
        pd.Series([True, False, True, True]),
        pd.to_datetime(["2020-01-01", None, "2020-03-01", "2020-06-01"]).tz_localize("Asia/Tokyo"),
        pd.Series([timedelta(1), None, timedelta(hours=5), timedelta(3)]),
    ],
    ids=lambda column: str(column.dtype),
)
@pytest.mark.parametrize("name", ["x", 0])
def test_unusual_columns_convert(column, name):
    X = pd.DataFrame({name: column})
    assert_converts(MinNormRegressor().fit(X, [1.0, 2, 4, 8]), X)


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(ValueError, match="kernel='linear'"):
        to_sklearn(MaxMarginClassifier(kernel="rbf").fit([[0], [1]], [0, 1]))
    with pytest.raises(ValueError, match="named by tuples"):
        to_sklearn(MinNormRegressor().fit(pd.DataFrame({("a", "x"): [1.0, 2]}), [1.0, 2]))
    with pytest.raises(NotFittedError):
        to_sklearn(MinNormRegressor())
    with pytest.raises(TypeError, match="not str"):
        to_sklearn("model.earlyfit")


def test_columns_named_by_numbers_are_matched_by_name():
    X = pd.DataFrame({2021: [1.0, 2, 4, 3], 2020: [5.0, 1, 0, 2], "job": list("abab")})
    model = MinNormRegressor().fit(X, [1.0, 2, 4, 8])
    assert_converts(model, X, X[["job", 2020, 2021]])
    numbers = X[[2021, 2020]].to_numpy()
    assert_converts(model.fit(pd.DataFrame(numbers), [1.0, 2, 4, 8]), numbers)
