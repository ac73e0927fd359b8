"""From tallies to posteriors.

A categorical target's tally[..., arm, cell] counts participants. A continuous target's has three cells:
their number, their mean, and their sum of squared distances from that mean.
"""

import numpy as np

from equipoise.allocation.ppb import Floats, Integers, Mask
from equipoise.design import Target
from equipoise.stats import Beta, DirichletMean, Normal, Posterior, StudentT


def observed(target: Target, tally: Floats) -> Floats:
    """The number of counted outcomes on each arm."""
    return tally.sum(-1) if target.categorical else tally[..., 0]


def pool(target: Target, tallies: Floats, include: Mask | None = None) -> Floats:
    """tally[B, arm, cell] over those of tallies[B, group, arm, cell] that include[B, group] picks."""
    if include is not None:
        tallies = tallies * include[..., None, None]
    if tallies.shape[1] == 1:
        return tallies[:, 0]
    if target.categorical:
        counts: Floats = tallies.sum(1)
        return counts
    n, mean, squares = np.moveaxis(tallies, -1, 0)
    total = n.sum(1)
    centre = (n * mean).sum(1) / np.maximum(total, 1)
    return np.stack([total, centre, (squares + n * (mean - centre[:, None]) ** 2).sum(1)], -1)


def posterior(target: Target, tally: Floats, arms: Integers | None = None) -> Posterior:
    """The conjugate update of each arm's prior, on the target's own scale.

    Counts add to a Beta or Dirichlet prior. With a known sd, precisions add. Otherwise the prior is
    normal-inverse-chi-squared, and the mean's marginal is a t. `arms`[..., arm] says whose tallies
    these are, if not all.
    """
    prior = np.array(target.priors) if arms is None else np.array(target.priors).take(arms, 0)
    if target.model == "beta":
        return Beta(tally[..., 1] + prior[..., 1], tally[..., 0] + prior[..., 0])
    if target.model == "dirichlet":
        return DirichletMean(tally + prior, np.array(target.scores))
    n, mean, squares = np.moveaxis(tally, -1, 0)
    shift = mean - prior[..., 0]
    if target.sd is not None:
        from_data = n / target.sd**2
        precision = prior[..., 1] ** -2 + from_data
        return Normal(prior[..., 0] + shift * from_data / precision, precision**-0.5)
    prior_mean, prior_sd, prior_n, prior_df = np.moveaxis(prior, -1, 0)
    total, df = prior_n + n, prior_df + n
    spread = prior_df * prior_sd**2 + squares + prior_n * n / total * shift**2
    return StudentT(df, prior_mean + shift * n / total, np.sqrt(spread / (df * total)))
