import math

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from equipoise.analysis.ranking import Comparisons, statistics
from equipoise.analysis.rerun import Assignments


def found_for(arms, scores, in_play=None):
    size = len(arms)
    comparisons = Comparisons(scores, np.zeros(size, int), np.ones((size, 4), bool), np.array([[1, 0]]), 0)
    stretches = [(place, np.array([[arms]], bool)) for place, arms in in_play or [(0, [1, 1, 1, 1])]]
    return statistics(Assignments(np.array(arms)[:, None], stretches), comparisons)


def test_the_statistics_are_pearsons_for_a_binary_outcome():
    table = [[3, 7], [6, 2], [4, 4]]
    rows = [(arm, value) for arm, counts in enumerate(table) for value, n in enumerate(counts) for _ in range(n)]
    found = found_for(*np.array([*rows, (0, math.nan), (-1, 1)]).T)
    assert found.chi_square == pytest.approx([chi2_contingency(table).statistic])
    assert found.z[0, -1] == pytest.approx([-(chi2_contingency(table[:2], correction=False).statistic ** 0.5)])
    assert found.side == [-1]


def test_a_contrast_ends_when_one_of_its_arms_closes():
    found = found_for([0, 1, 0, 0], np.array([0.0, 1, 9, 9]), [(0, [1, 1, 1, 1]), (2, [1, 0, 1, 1])])
    assert found.z[0, -1] == pytest.approx([2**0.5])
    assert found.ends[-1] == [4]


def test_outcomes_that_never_vary_show_no_difference():
    assert found_for([0, 1, 1], np.full(3, 0.1)).chi_square == [0]
