"""Comparisons of independent arms, each a one-dimensional integral over their distribution functions.

Each row of a batch is refined separately: first on a small grid, then on larger ones while its self-check fails,
and finally by adaptive panels. Arrays here are [arms, rows], and no arm is masked.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.stats import panels
from equipoise.stats.beta import BetaArms
from equipoise.stats.dirichlet import DirichletArms
from equipoise.stats.grid import Table, high_frequency_probe
from equipoise.stats.student import StudentArms

# Each family offers the same few methods: `take` some arms and rows, `lower` the last arms by a margin,
# `tabulate` at each of its `sizes`, and for panels the `edges` of its axis and the `cdf` along it.
Arms: TypeAlias = BetaArms | StudentArms | DirichletArms

NUMBERS_AT_ONCE = 64_000
"""The size of one table, chosen so that the work stays in the processor's cache."""
EVERY = slice(None)


@cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc keeps smaller ones for reuse.

    Otherwise it returns each table's memory to the system, and page faults double the time of a batch.
    """
    np.empty(3_000_000)


def _integrate(
    arms: Arms,
    terms: int,
    cumulated: int,
    from_table: Callable[[Table], tuple[Floats, Mask]],
    from_panels: Callable[[Arms], Floats],
) -> Floats:
    """Integrals[terms, rows], with each row from the first method that passes its self-check.

    `from_table` needs the distribution functions of the first `cumulated` arms, and also says which rows passed.
    """
    _keep_freed_memory()
    count, rows = arms.shape
    result = np.empty((terms, rows))
    done = np.zeros(rows, bool)
    needed, at_once = None, NUMBERS_AT_ONCE
    if isinstance(arms, DirichletArms):  # its recurrence loops over the terms, so larger chunks are faster
        needed, at_once = arms.terms_needed(), 8 * NUMBERS_AT_ONCE
    for size in arms.sizes():
        due = (~done if needed is None else ~done & (needed <= size)).nonzero()[0]
        step = at_once // (count * size) + 1
        for start in range(0, len(due), step):
            some = slice(start, start + step) if len(due) == rows else due[start : start + step]
            part = arms if len(due) == rows <= step else arms.take(EVERY, some)
            result[:, some], done[some] = from_table(part.tabulate(size, cumulated))
        if np.count_nonzero(done) == rows:
            return result
    result[:, ~done] = from_panels(arms.take(EVERY, np.flatnonzero(~done)))
    return result


def _product_of_others(factors: Floats) -> Floats:
    """For each arm, the product of the other arms' factors."""
    product = np.ones_like(factors)
    for arm in range(1, len(factors)):
        np.multiply(product[arm - 1], factors[arm - 1], out=product[arm])
    later = factors[-1]
    for arm in range(len(factors) - 2, -1, -1):
        product[arm] *= later
        later = later * factors[arm]
    return product


def best(arms: Arms) -> Floats:
    """P(arm k is highest) = integral of prod(F_j, j != k) dF_k. These must sum to one."""
    count = arms.shape[0]
    if count == 2:
        second = beats_first(arms, 0.0)
        return np.concatenate((1 - second, second))

    def from_table(table: Table) -> tuple[Floats, Mask]:
        # Dividing each arm out of the whole product is quicker, once no factor is exactly zero.
        running = np.add(table.running, 1e-100, out=table.running)
        product = np.multiply.reduce(running)
        shares = np.vecdot(np.divide(table.weight, running, out=running), product)
        shares /= np.multiply.reduce(table.mass)
        return shares, table.resolved & (np.abs(np.add.reduce(shares) - 1) < 2 * arms.tolerance)

    def from_panels(remaining: Arms) -> Floats:
        def curves(rows: Integers, z: Floats) -> tuple[Floats, Floats]:
            cdf = remaining.cdf(rows, z)
            return cdf, _product_of_others(cdf)

        shares = panels.integrate(curves, remaining.edges(), count, remaining.tolerance)
        return np.where(np.abs(shares.sum(0) - 1) < 10 * remaining.tolerance, shares, np.nan)

    return _integrate(arms, count, count, from_table, from_panels)


def beats_first(arms: Arms, margin: float) -> Floats:
    """For each later arm k, P(arm k - first arm > margin) = integral of F_first(x) dF_k(x + margin).

    The margin must not be negative.
    """
    rivals = arms.shape[0] - 1
    if isinstance(arms, StudentArms) and arms.normal:
        df, loc, scale = arms.parameters
        difference = np.array((df[1:], loc[1:] - loc[0], np.hypot(scale[1:], scale[0])))
        return StudentArms(difference, normal=True).tail(np.asarray(margin), upper=True)

    def from_table(table: Table) -> tuple[Floats, Mask]:
        return np.vecdot(table.weight[1:], table.running) / (table.mass[1:] * table.mass[0]), table.resolved

    def from_panels(remaining: Arms) -> Floats:
        def curves(rows: Integers, z: Floats) -> tuple[Floats, Floats]:
            cdf = remaining.cdf(rows, z)
            return cdf[1:], cdf[:1]

        return panels.integrate(curves, remaining.edges(), rivals, remaining.tolerance)

    return _integrate(arms.lower(rivals, margin), rivals, 1, from_table, from_panels)


def range_below(arms: Arms, margin: float) -> Floats:
    """P(max - min < margin) = sum over k of the integral of prod(F_j(x + margin) - F_j(x), j != k) dF_k(x).

    Arm k is the lowest, at x. A Beta window stops at 1 - margin, and the chance that all arms lie beyond
    it is added. The margin must be positive.
    """
    count, rows = arms.shape

    def from_table(table: Table) -> tuple[Floats, Mask]:
        mass = table.mass[..., None]
        cdf, beyond = table.running / mass, 1 - table.total / table.mass
        within = cdf[count:] + beyond[count:, :, None] - cdf[:count]
        terms = (table.weight[:count] / mass[:count] * _product_of_others(within)).sum(0)
        # The product is steeper than its factors, so it takes the test for high frequencies too.
        ripple = np.abs(terms @ high_frequency_probe(terms.shape[1]))
        total = terms.sum(1)
        smooth = ripple**2 < arms.tolerance * (np.abs(total) + arms.tolerance)
        return total + beyond[:count].prod(0), table.resolved & smooth

    def from_panels(remaining: Arms) -> Floats:
        def curves(rows: Integers, z: Floats) -> tuple[Floats, Floats]:
            cdf = remaining.cdf(rows, z)
            return cdf[:count], _product_of_others(cdf[count:] - cdf[:count])

        edges = remaining.edges()
        beyond = 1 - remaining.cdf(np.arange(remaining.shape[1]), edges.max(0)[:, None])[:count, :, 0]
        total: Floats = panels.integrate(curves, edges, count, remaining.tolerance).sum(0) + beyond.prod(0)
        return total

    twice = arms.take(np.tile(np.arange(count), 2)[:, None], np.arange(rows))
    return _integrate(twice.lower(count, margin), 1, 2 * count, from_table, from_panels)
