"""Dirichlet priors whose whole weight is under one participant."""

import numpy as np
import pytest

from equipoise.stats import DirichletMean, accuracy, prob_below, prob_best, prob_exceeds
from tests.stats import reference


@pytest.mark.parametrize(
    ("prior", "counts"),
    [
        ([1 / 6] * 3, [[0, 0, 0], [0, 1, 0]]),
        ([0.125, 0.125, 0.25], [[0, 0, 40], [0, 0, 15]]),
        ([0.25, 0.001, 0.25], [[12, 0, 0], [11, 0, 2]]),
    ],
)
def test_three_levels_agree_with_the_slow_reference(prior, counts):
    post = DirichletMean(np.add(prior, counts), [0, 0.3, 1])
    np.testing.assert_allclose(prob_best(post), reference.prob_best(post), atol=accuracy(post), rtol=0)


@pytest.mark.parametrize("counts", [{}, {28: 25}, {0: 3, 14: 9}])
def test_29_levels_have_the_right_moments_and_chance_of_being_best(counts):
    """The distribution function is held to its exact moments, and P(best) to a plain sum over that function."""
    alpha, scores = np.full((2, 29), 1 / 29), np.arange(29) / 28
    alpha[0, list(counts)] += list(counts.values())
    alpha[1, 20] += 12
    post, total = DirichletMean(alpha, scores), alpha.sum(1)
    nodes, weights = np.polynomial.legendre.leggauss(16)
    x = ((np.arange(28)[:, None] + np.sin(np.pi * (nodes + 1) / 4) ** 2) / 28).reshape(-1, 1)
    dx = np.tile(weights * np.sin(np.pi * (nodes + 1) / 2) * np.pi / 4 / 28, 28)
    above = prob_exceeds(post, x)
    np.testing.assert_allclose(dx @ above, post.mean, atol=1e-7, rtol=0)
    second = ((alpha @ scores) ** 2 + alpha @ scores**2) / (total * (total + 1))
    np.testing.assert_allclose(dx @ (2 * x * above), second, atol=1e-7, rtol=0)
    below = prob_below(post, reference.mesh(np.linspace(0, 1, 57))[..., None]).transpose(2, 0, 1)
    assert prob_best(post)[1] == pytest.approx(reference.stieltjes(below[0], below[1]), abs=float(accuracy(post)))
