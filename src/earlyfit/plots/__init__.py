"""Figures of a fitted model, in the style of scikit-learn's displays."""

from earlyfit.plots._features import StrongestFeaturesDisplay
from earlyfit.plots._paths import CoefficientPathDisplay, LossPathDisplay
from earlyfit.plots._reliability import ReliabilityDisplay

__all__ = [
    "CoefficientPathDisplay",
    "LossPathDisplay",
    "ReliabilityDisplay",
    "StrongestFeaturesDisplay",
]
