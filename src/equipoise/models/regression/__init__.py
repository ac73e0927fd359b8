"""Regression models: logistic, linear, proportional-odds and piecewise-exponential. `stats.glm` integrates them."""

from equipoise.models.regression.posterior import Regression, RegressionPosterior
from equipoise.models.regression.report import RegressionReport, describe_fit

__all__ = ["Regression", "RegressionPosterior", "RegressionReport", "describe_fit"]
