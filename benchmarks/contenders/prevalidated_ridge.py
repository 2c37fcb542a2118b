import scipy.sparse as sp
from aeon.classification.sklearn import PrevalidatedRidgeClassifier

SETTINGS = [{"dtype": "float32"}, {"dtype": "float64"}]


def dense(X):
    return X.toarray() if sp.issparse(X) else X


def fit(X, y):
    model = PrevalidatedRidgeClassifier().fit(dense(X), y)
    return lambda X: model.predict_proba(dense(X))
