"""All that differs between versions: of the algorithm that a trial runs, and of the format of its log.

A trial keeps its algorithm until a signed amendment moves it on, so its decisions replay as they were made.
A guard only refuses something unsafe, so it applies to every trial as soon as a release brings it.
"""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Final

from equipoise.errors import Refused

RELEASE = version("equipoise")

LOG_FORMAT: Final = 2
"""Raised by any release that adds a type of event, a key or a guard, so that earlier releases can tell."""


class LaterRelease(Refused):
    """The log is sound as far as this release can tell, but only a later one can follow it."""

    code = "later_release"


@dataclass(frozen=True)
class Algorithm:
    """How looks, verdicts and weights are worked out. Each flag is off in algorithm 1."""

    number: int
    prompt_looks: bool = True
    """An allocation look whose data are complete is taken when it is due, without waiting for a participant."""
    counts_outcomes_used: bool = True
    """`min_observed` counts only the concurrent outcomes that a verdict rests on."""
    value_rules_spare_control: bool = True
    """A `beats_value` rule judges the control only if its `arms` say so."""
    needs_reported_outcomes: bool = True
    """`min_reported` has its default. Without this, it applies only where the design gives it."""
    verdicts_overtake: bool = True
    """A binding verdict makes the waiting ones that it overtakes lapse."""
    verdicts_wait_again: bool = True
    """Verdicts that lapsed because the trial was closed wait again when it is reopened."""


ALGORITHMS = {1: Algorithm(1, **dict.fromkeys([*Algorithm.__dataclass_fields__][1:], False)), 2: Algorithm(2)}
LATEST_ALGORITHM = ALGORITHMS[2]


@dataclass(frozen=True)
class Guards:
    """What the commands refuse, beyond what they refused in log format 1. An audit holds each event to its own."""

    lookalike_names: bool = True
    """A new id, site, kit code or number must not read like an earlier one."""
    safe_kits: bool = True
    """No kit is given during a halt, from the reserve, near its expiry, or when someone holds it already."""
    sound_clock: bool = True
    """The clock must not be behind the log, nor a by-hand assignment ahead of the clock."""
    firm_sample_size: bool = True
    """Flagging a duplicate does not restart a full trial, and lifting that flag does not overfill one."""
    exact_records: bool = True
    """A restart must restart something, and a reason is logged only with the values that it corrects."""
    deliberate_verdicts: bool = True
    """An upload of draws that enacts a verdict is signed, and closing with a verdict still waiting needs a reason."""
    concurrent_arms: bool = True
    """An arm cannot join an adaptive trial late unless the model adjusts for time."""
    true_failures: bool = True
    """A look that is logged as failed must fail again. The integrator that wrote format 1 could fail on more."""


GUARDS = {1: Guards(**dict.fromkeys(Guards.__dataclass_fields__, False)), 2: Guards()}
"""By log format."""


def algorithm_numbered(number: int) -> Algorithm:
    if number > LATEST_ALGORITHM.number:
        raise later_release(f"uses algorithm {number}")
    return ALGORITHMS[number]


def later_release(what: str) -> LaterRelease:
    return LaterRelease(f"The log {what}, which needs a later release of Equipoise than this one ({RELEASE}). Upgrade.")
