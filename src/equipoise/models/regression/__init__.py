"""Regression models: logistic, linear, proportional-odds and piecewise-exponential. `stats.glm` integrates them."""

from equipoise.models.regression.posterior import Regression, RegressionPosterior

__all__ = ["Regression", "RegressionPosterior"]
