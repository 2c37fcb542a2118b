from glmnet import LogitNet

SETTINGS = [{"dtype": "float64"}]


def fit(X, y):
    # Five folds like the others, and the best penalty instead of the one-error rule.
    model = LogitNet(
        alpha=0, standardize=False, n_splits=5, scoring="log_loss", cut_point=0, random_state=0
    )
    return model.fit(X, y).predict_proba
