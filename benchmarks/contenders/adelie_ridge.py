import adelie
import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

SETTINGS = [{"dtype": "float64"}]


def fit(X, y):
    X = adelie.matrix.sparse(sp.csc_matrix(X)) if sp.issparse(X) else np.asfortranarray(X)
    n_classes = y.max() + 1
    if n_classes == 2:
        family = adelie.glm.binomial(y.astype(float))
    else:
        family = adelie.glm.multinomial(np.eye(n_classes)[y])
    options = {"alpha": 0, "progress_bar": False, "early_exit": False}
    search = adelie.cv_grpnet(X, family, n_folds=5, seed=0, min_ratio=1e-4, **options)
    path = adelie.grpnet(X, family, lmda_path=search.lmdas[: search.best_idx + 1], **options)
    coef, intercept = path.betas[-1].toarray().reshape(X.shape[1], -1), path.intercepts[-1]

    def predict_proba(X):
        scores = X @ coef + intercept
        return expit(np.hstack([-scores, scores])) if n_classes == 2 else softmax(scores, axis=1)

    return predict_proba
