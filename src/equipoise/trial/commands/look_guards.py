"""Refusing amendments that would leave a rule unable to run, or let a drift in outcomes pass for an effect."""

from equipoise.allocation.schedule import counter_of
from equipoise.design import Design
from equipoise.design.files import key_of
from equipoise.errors import Conflict
from equipoise.models.uploaded import draws_needed
from equipoise.trial.state.trial_state import TrialState


def check_amended_looks(state: TrialState, new: Design) -> None:
    old = state.design
    for number, rule in enumerate(new.stopping, 1):
        seen = state.looks.schedule.seen.get(counter_of(new, rule), 0)
        is_new = all((rule.when, rule.looks) != (before.when, before.looks) for before in old.stopping)
        if is_new and rule.looks and rule.looks[-1] <= seen and not rule.at_final:
            message = f"Stopping rule {number} would never run: a look has already seen {seen:,} outcomes."
            raise Conflict(message, field="design")
    if state.guards.deliberate_verdicts:
        _require_enough_draws(state, new)
    adds_arm = len(new.arms) > len(old.arms) and len(state.roster) > 0
    has_late_arm = bool(state.looks.late_arms & state.looks.open) and not _pools_periods(old)
    if state.guards.concurrent_arms and _pools_periods(new) and (adds_arm or has_late_arm):
        change = "add `time` to the model" if new.target.regression else "put these lines in place of the prior"
        raise Conflict(
            "An arm that joins late would be compared with earlier participants, so any drift in outcomes would pass "
            f"for its effect. Adjust for time: {change} of {new.target.name}, with priors that suit the trial.",
            _model_lines(new),
            code="needs_time",
            field="design",
        )


def _require_enough_draws(state: TrialState, new: Design) -> None:
    upload, (needed, bound) = state.looks.upload, draws_needed(new)
    stricter = not state.design.allocation.posterior or needed > draws_needed(state.design)[0]
    if upload and new.allocation.posterior and bound and stricter and state.looks.cache.table(upload).distinct < needed:
        message = (
            f"The bound of {bound:g} needs {needed:,} distinct draws, and those in force are fewer. Upload more first."
        )
        raise Conflict(message, code="not_draws", field="design")


def _pools_periods(design: Design) -> bool:
    return design.allocation.adaptive and not design.allocation.posterior and not design.target.adjusts_for_time


def _model_lines(design: Design) -> list[str]:
    """Lines for the design file that would adjust the allocation's target for time."""
    target = design.target
    table = "utility" if target.name == "utility" else key_of("outcomes", target.name)
    low, high = target.span
    linear = target.name == "utility" or target.model in ("normal", "t")
    unit = (high - low) / 4 if linear else 1
    if target.regression:
        start = []
    elif linear:
        start = [
            f"intercept = {{ mean = {(low + high) / 2:g}, sd = {2 * unit:g} }}",
            f"residual = {{ scale = {2 * unit:g} }}",
        ]
    else:
        start = ["intercept = { mean = 0, sd = 2 }" if target.model == "beta" else "baseline = { alpha = 1 }"]
    effect = [] if target.regression else [f"effect = {{ mean = 0, sd = {unit:g} }}"]
    period = max(design.max_participants // 10, 10)
    return [f"[{table}.model]", *start, *effect, f"time = {{ participants = {period}, scale = {unit / 4:g} }}"]
