"""Checks that a design's keys fit together, so that no stage can fail on it or silently ignore a key.

The audit applies these checks to stored designs, so a new one must not refuse a design that was accepted before.
"""

from collections.abc import Iterator

from equipoise.design.checks.allocation import allocation_checks
from equipoise.design.checks.names import name_checks
from equipoise.design.checks.regression import regression_checks
from equipoise.design.checks.stopping import stopping_checks
from equipoise.design.checks.targets import target_checks
from equipoise.design.model import Design
from equipoise.design.problems import Problems


def checks(design: Design) -> Iterator[Problems]:
    """Each check as a generator of its own, so that if one fails on an invalid key, the others can still run."""
    for group in (name_checks, allocation_checks, stopping_checks, target_checks, regression_checks):
        yield from group(design)
