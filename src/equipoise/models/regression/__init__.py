"""Regression models: logistic, linear, proportional-odds and piecewise-exponential. `stats.glm` integrates them."""

from equipoise.models.regression.posterior import Regression, RegressionPosterior
from equipoise.models.report import RegressionReport

describe_fit = RegressionPosterior.report

__all__ = ["Regression", "RegressionPosterior", "RegressionReport", "describe_fit"]
