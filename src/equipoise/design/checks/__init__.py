"""How the keys of a design must fit together, so that no stage can fail on it or quietly ignore a key."""

from collections.abc import Iterator

from equipoise.design.checks.allocation import allocation_checks
from equipoise.design.checks.names import name_checks
from equipoise.design.checks.regression import regression_checks
from equipoise.design.checks.stopping import stopping_checks
from equipoise.design.checks.targets import target_checks
from equipoise.design.model import Design
from equipoise.design.problems import Problems


def checks(design: Design) -> Iterator[Problems]:
    """Each check, not yet run, so that one which cannot finish on a half-read design holds up no other."""
    for group in (name_checks, allocation_checks, stopping_checks, target_checks, regression_checks):
        yield from group(design)
