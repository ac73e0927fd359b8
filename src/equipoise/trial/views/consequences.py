"""What a command would do to a trial, found by running it on a copy."""

from datetime import datetime

from msgspec import Struct

from equipoise.ledger.envelope import Actor, new_event
from equipoise.trial.commands.running import Command, run
from equipoise.trial.state.arms import ArmSet, arm_names
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.rules import VerdictReport, verdict_report

PREVIEW = Actor("preview", "preview")


class Consequences(Struct, frozen=True, kw_only=True):
    """What a command changes. `lapses` are the waiting verdicts that it ends.

    An arm that closes or wins in only one subgroup is named with that subgroup.
    """

    closes: list[str]
    opens: list[str]
    wins: list[str]
    new_control: str | None
    ends_recruitment: bool
    ends_subgroups: list[str]
    lapses: list[VerdictReport]
    verdicts: list[VerdictReport]


def rehearse(state: TrialState, now: datetime, command: Command) -> TrialState:
    """Returns the state that the command would leave, and stores nothing."""
    after = state.copy()
    run(command, after, now, lambda fact: after.apply(new_event(now, PREVIEW, fact)))
    return after


def consequences(before: TrialState, after: TrialState) -> Consequences:
    design, old, new = after.design, before.looks, after.looks
    earlier = dict(zip(old.design.subgroups, old.arms.subgroups, strict=True))
    pairs = {
        level: (earlier.get(level) or earlier.get(None) or now, now)
        for level, now in zip(design.subgroups, new.arms.subgroups, strict=True)
    }

    def named(changed: dict[str | None, ArmSet]) -> list[str]:
        if len(set(changed.values())) == 1:
            return arm_names(design, next(iter(changed.values())))
        factor = design.subgroup_factor
        return [f"{arm} ({factor} {level})" for level, arms in changed.items() for arm in arm_names(design, arms)]

    ends = before.phase in ("recruiting", "paused") and after.phase in ("follow-up", "closed")
    waiting = {verdict.id for verdict in old.history.waiting}
    return Consequences(
        closes=named({level: was.open - now.open for level, (was, now) in pairs.items()}),
        opens=named({level: now.open - was.open for level, (was, now) in pairs.items()}),
        wins=named({level: now.won - was.won for level, (was, now) in pairs.items()}),
        new_control=new.control if new.control != old.control else None,
        ends_recruitment=ends,
        ends_subgroups=[level for level, (was, now) in pairs.items() if level and now.ended and not was.ended],
        lapses=[
            verdict_report(each) for each in new.verdicts if each.id in waiting and each.fate in ("lapsed", "voided")
        ],
        verdicts=[verdict_report(each) for each in new.verdicts[len(old.verdicts) :]],
    )
