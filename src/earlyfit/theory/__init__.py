"""The theory behind early stopping, as functions to call on a problem of your own."""

from earlyfit.theory._descent import check_basic_inequality, check_boundedness, oracle_stop
from earlyfit.theory._gaussian_bounds import (
    check_approximation,
    check_error_chain,
    risk_rate,
    row_size_bound,
    uniform_deviation_rate,
)
from earlyfit.theory._gaussian_model import GaussianLogisticModel
from earlyfit.theory._inequalities import Check, HypothesisError, Inequality
from earlyfit.theory._interpolation import (
    double_descent,
    double_descent_limit,
    lazy_to_rich_limit,
    lazy_to_rich_penalty,
)
from earlyfit.theory._margins import (
    check_accelerated_margin,
    check_flow_margin,
    check_normalized_margin,
    support_vector_condition,
)
from earlyfit.theory._ridge import check_ridge_comparison, nearest_ridge

__all__ = [
    "Check",
    "GaussianLogisticModel",
    "HypothesisError",
    "Inequality",
    "check_accelerated_margin",
    "check_approximation",
    "check_basic_inequality",
    "check_boundedness",
    "check_error_chain",
    "check_flow_margin",
    "check_normalized_margin",
    "check_ridge_comparison",
    "double_descent",
    "double_descent_limit",
    "lazy_to_rich_limit",
    "lazy_to_rich_penalty",
    "nearest_ridge",
    "oracle_stop",
    "risk_rate",
    "row_size_bound",
    "support_vector_condition",
    "uniform_deviation_rate",
]
