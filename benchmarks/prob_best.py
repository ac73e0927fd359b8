"""Time equipoise.stats on one core, at full accuracy, beside its peers in the same run.

    python -m benchmarks.prob_best

Exits with status 1 if a target is missed. bayesian-testing comes with the `bench` extra.
"""

import math
import sys
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import integrate, special
from threadpoolctl import threadpool_limits

from equipoise import stats

ALPHA, BETA = [21.0, 26.0, 31.0, 36.0], [81.0, 76.0, 71.0, 66.0]
FOUR_ARMS = [0.003089685745, 0.037106670063, 0.213752785823, 0.746050858369]
SCORES = [10, -20, 0, -30]
CELLS = [[14.25, 2.25, 5.25, 1.25], [12.25, 1.25, 8.25, 1.25], [10.25, 3.25, 8.25, 1.25]]
UTILITY = [0.46173693, 0.44826528, 0.0899978]
ROWS = 2000

rng = np.random.default_rng(0)


def seconds(*calls: Callable[[], object]) -> np.ndarray:
    """For each call, the best of nine runs of about 10 ms. They take turns, so all meet the same noise."""
    numbers = [math.ceil(0.01 / min(timeit.repeat(call, number=1, repeat=2))) for call in calls]
    runs = [[timeit.timeit(call, number=n) / n for call, n in zip(calls, numbers, strict=True)] for _ in range(9)]
    return np.min(runs, axis=0)


def by_quad() -> list[float]:
    """At quad's default tolerance, which is looser than ours and so favours it."""

    def integrand(x: float, a: float, b: float, constant: float, rivals: list[tuple[float, float]]) -> float:
        value = math.exp((a - 1) * math.log(x) + (b - 1) * math.log1p(-x) - constant)
        for rival in rivals:
            value *= special.betainc(*rival, x)
        return value

    arms = list(zip(ALPHA, BETA, strict=True))
    return [
        integrate.quad(integrand, 0, 1, (*arm, special.betaln(*arm), arms[:k] + arms[k + 1 :]))[0]
        for k, arm in enumerate(arms)
    ]


def by_bayesian_testing() -> list[float]:
    from bayesian_testing.experiments import BinaryDataTest

    test = BinaryDataTest()
    for arm, (a, b) in enumerate(zip(ALPHA, BETA, strict=True)):
        test.add_variant_data_agg(str(arm), int(a + b - 2), int(a - 1), a_prior=1, b_prior=1)
    return list(test.probabs_of_being_best().values())


def by_monte_carlo(cells: np.ndarray) -> np.ndarray:
    utilities = np.array([rng.dirichlet(alpha, 20_000) @ SCORES for alpha in cells])
    return np.bincount(utilities.argmax(0), minlength=len(cells)) / 20_000


def against_peers() -> bool:
    """Each call starts from plain lists, so building the posterior is timed too."""

    def rates() -> np.ndarray:
        return stats.prob_best(stats.Beta(ALPHA, BETA))

    def utility() -> np.ndarray:
        return stats.prob_best(stats.DirichletMean(CELLS, SCORES))

    contests = [
        ("4 Beta arms", rates, "scipy.integrate.quad", by_quad, FOUR_ARMS, 40),
        ("3-arm utility", utility, "20,000 draws", partial(by_monte_carlo, np.array(CELLS)), UTILITY, 1),
    ]
    if find_spec("bayesian_testing"):
        contests.insert(1, ("4 Beta arms", rates, "bayesian-testing", by_bayesian_testing, FOUR_ARMS, 50))
    else:
        print("bayesian-testing is not installed, so it is left out")
    met = True
    for case, ours, name, peer, answer, target in contests:
        own_time, peer_time = seconds(ours, peer)
        own_error, peer_error = (np.abs(np.subtract(call(), answer)).max() for call in (ours, peer))
        met &= peer_time >= target * own_time
        print(
            f"{case:14}{own_time * 1e6:7.0f} us, error {own_error:.0e} | {name:21}{peer_time * 1e6:7.0f} us, "
            f"error {peer_error:.0e} | {peer_time / own_time:5.1f}x (target {target}x)"
        )
    return met


def outcomes(least: int, further: int, leaning: list[float]) -> np.ndarray:
    """Counts [rows, arms] from all stages of adaptive trials, so often lopsided."""
    return least + rng.multinomial(rng.integers(0, further, ROWS), rng.dirichlet(leaning, ROWS))


def rates(counts: np.ndarray, truth: list[float], prior: tuple[float, float] = (1, 1)) -> tuple:
    events = rng.binomial(counts, truth)
    return prior[0] + events, prior[1] + counts - events


def own_times() -> None:
    counts = outcomes(25, 900, [1, 2, 4, 8])
    scale = 1 / np.sqrt(counts)
    loc = rng.normal([0, 0.1, 0.2, 0.3], scale)
    four = rates(counts, [0.2, 0.25, 0.3, 0.35])
    five = rates(outcomes(10, 200, [3, 3, 3, 3, 6]), [0.2, 0.2, 0.2, 0.2, 0.4], (0.2, 0.8))
    twenty = rates(outcomes(20, 2000, [3] * 20), [*np.linspace(0.2, 0.4, 20)])
    cells = 0.25 + rng.multinomial(outcomes(30, 510, [3, 3, 3]), [0.5, 0.07, 0.36, 0.07])
    levels = 0.5 + rng.multinomial(outcomes(30, 510, [3, 3, 3]), [0.1, 0.2, 0.2, 0.15, 0.15, 0.1, 0.1])
    among = rng.random((ROWS, 4)) < [0.4, 0.7, 0.9, 1]
    utility, ordinal = (partial(stats.DirichletMean, scores=scores) for scores in (SCORES, range(7)))
    best, leads = stats.prob_best, partial(stats.prob_exceeds_control, control=0, margin=0.2)
    cases = {
        "best, 2 Beta arms": (best, stats.Beta, rates(outcomes(10, 180, [0.5, 2]), [0.3, 0.5])),
        "best, 4 Beta arms": (best, stats.Beta, four),
        "best, 4 Beta arms, some masked": (lambda p: best(p, among[: len(p.alpha)]), stats.Beta, four),
        "best, 5 Beta arms, prior (0.2, 0.8)": (best, stats.Beta, five),
        "beats control by 0.2, the same 5": (leads, stats.Beta, five),
        "beats control by 0.2, 2 of them": (leads, stats.Beta, [values[:, :2] for values in five]),
        "range below 0.1, 4 Beta arms": (partial(stats.prob_range_below, margin=0.1), stats.Beta, four),
        "best, 20 Beta arms": (best, stats.Beta, twenty),
        "best, 4 normal arms": (best, stats.Normal, (loc, scale)),
        "best, 4 t arms": (best, stats.StudentT, (counts, loc, scale)),
        "best, 3 arms, utility of 4 cells": (best, utility, (cells,)),
        "best, 3 arms, ordinal of 7 levels": (best, ordinal, (levels,)),
    }
    print(f"\n{'microseconds a row':38}{'alone':>8}{f'in {ROWS:,}':>10}")
    for name, (function, family, parameters) in cases.items():
        single, batch = family(*(values[:1] for values in parameters)), family(*parameters)
        alone, together = 1e6 * seconds(partial(function, single), partial(function, batch))
        print(f"{name:38}{alone:8.0f}{together / ROWS:10.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        targets_met = against_peers()
        own_times()
    sys.exit(0 if targets_met else 1)
