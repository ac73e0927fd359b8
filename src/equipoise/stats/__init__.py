"""Posteriors and their integrals, as functions of arrays. Arms are on the last axis, and higher is better."""

from equipoise.stats.posteriors import Beta, DirichletMean, JointDraws, Normal, Posterior, StudentT
from equipoise.stats.probabilities import (
    accuracy,
    interval,
    prob_below,
    prob_best,
    prob_exceeds,
    prob_exceeds_control,
    prob_near_control,
    prob_range_below,
)

__all__ = [
    "Beta",
    "DirichletMean",
    "JointDraws",
    "Normal",
    "Posterior",
    "StudentT",
    "accuracy",
    "interval",
    "prob_below",
    "prob_best",
    "prob_exceeds",
    "prob_exceeds_control",
    "prob_near_control",
    "prob_range_below",
]
