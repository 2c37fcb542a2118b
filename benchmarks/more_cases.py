"""Hard kinds of data that played no part in choosing the rules, and the paper's own experiment."""

import numpy as np

N_TEST = 5000


def split(X, y, n_train):
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def draw(rng, logits):
    return (logits > rng.logistic(size=len(logits))).astype(int)


def sequencing_counts(seed):
    """Raw, mostly zero counts, whose depth differs tenfold among rows and means nothing."""
    rng = np.random.default_rng(seed)
    y = np.arange(240 + N_TEST) % 3
    rates = rng.lognormal(-1.5, 1.5, 800) * np.exp(0.25 * rng.standard_normal((3, 800)))
    depth = rng.lognormal(0, 0.8, (len(y), 1))
    X = rng.poisson(depth * rates[y] * rng.gamma(1, size=(len(y), 800)))
    return split(X.astype(float), y, 240)


def rare_categories(seed):
    """Three one-hot columns with long tails of levels, so many rows coincide, and a timestamp."""
    rng = np.random.default_rng(seed)
    n_rows, sizes = 1500 + N_TEST, (4, 30, 200)
    levels = [np.minimum(rng.zipf(1.5, n_rows), size) - 1 for size in sizes]
    X = np.hstack([np.eye(size)[level] for size, level in zip(sizes, levels, strict=True)])
    y = draw(rng, X @ rng.standard_normal(X.shape[1]) * 0.8)
    days = 1.7e9 + 86_400 * rng.integers(0, 3, n_rows)
    return split(np.column_stack([X, days]), y, 1500)


def flipped_labels(seed):
    """Well separated classes with a tenth of the labels flipped: no logistic model is true."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 2, 300 + N_TEST)
    X = rng.standard_normal((len(truth), 400)) + 0.35 * truth[:, None]
    return split(X, truth ^ (rng.random(len(truth)) < 0.1), 300)


def before_and_after(seed):
    """Pairs of nearly equal readings, where only the changes matter: half the spectrum is quiet."""
    rng = np.random.default_rng(seed)
    before, change = rng.standard_normal((2, 2000 + N_TEST, 150))
    y = draw(rng, change @ rng.standard_normal(150) * 0.25 + 0.7 * before[:, 0])
    return split(np.hstack([before, before + 0.02 * change]), y, 2000)


def nested_classes(seed):
    """Four obvious families, each of three classes that differ only faintly."""
    rng = np.random.default_rng(seed)
    y = np.arange(600 + N_TEST) % 12
    centres = 5 * rng.standard_normal((4, 60))[np.arange(12) // 3]
    centres += 0.25 * rng.standard_normal((12, 60))
    return split(centres[y] + rng.standard_normal((len(y), 60)), y, 600)


def decaying_spectrum(seed):
    """Figure 1 of Wu, Bartlett, Telgarsky and Yu: variances 1/i², so do not standardise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1000 + N_TEST, 2000)) / np.arange(1, 2001)
    return split(X, draw(rng, X[:, :100].sum(axis=1)), 1000)


CASES = {
    case.__name__: case
    for case in (
        sequencing_counts,
        rare_categories,
        flipped_labels,
        before_and_after,
        nested_classes,
        decaying_spectrum,
    )
}
