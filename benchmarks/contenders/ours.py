from earlyfit import EarlyStopClassifier

SETTINGS = [{"dtype": "float32"}]


def fit(X, y):
    return EarlyStopClassifier().fit(X, y).predict_proba
