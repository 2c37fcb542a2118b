from sklearn.linear_model import LogisticRegressionCV

# The other solvers are slower on every set here, and liblinear has no multinomial loss.
SOLVERS = ("lbfgs", "newton-cg")
SETTINGS = [{"dtype": "float32"}, {"dtype": "float64"}]


def fit(X, y, solver="lbfgs"):
    return LogisticRegressionCV(scoring="neg_log_loss", solver=solver).fit(X, y).predict_proba
