"""Problems with known paths, shared by the tests of the flow, the margin steps and the ridge."""

import numpy as np
import pytest
import scipy.sparse as sp
from problems import classes

LOSSES = pytest.mark.parametrize("loss", ["logistic", "exponential", "squared"])
SHAPES = pytest.mark.parametrize("shape", [(40, 10), (20, 60)])
STORES = pytest.mark.parametrize("store", [np.asarray, sp.csr_array])

# With labels of +1 the hard margin is 1/√5, at (1, 2), and the first two rows support it.
THREE_POINTS = np.array([[1, 0], [0, 0.5], [0.6, 0.8]])
# The second row is on the margin, but does not support it.
IDLE_SUPPORT = np.array([[0.5, 0], [0.5, 0.25]])


def signed(*shape, **options):
    X, y = classes(*shape, **options)
    return X / np.sqrt(shape[1]), 2 * y - 1


def known_margin(seed, margin=0.2):
    """Draw rows no longer than 1, whose hard margin is ``margin`` along the first axis."""
    rng = np.random.default_rng(seed)
    Z = np.c_[rng.uniform(margin, 0.7, 30), rng.uniform(-0.3, 0.3, (30, 5))]
    Z[0, 0] = margin
    Z[1] = np.r_[margin, -Z[0, 1:]]
    y = rng.choice([-1, 1], 30)
    return Z * y[:, None], y, margin
