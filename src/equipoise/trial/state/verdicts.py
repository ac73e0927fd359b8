"""A trial's verdicts, and what they and its amendments have done to its arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, reduce
from operator import or_
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from equipoise.allocation import status
from equipoise.allocation.evidence import NO_CONTROL
from equipoise.design import Design, StoppingRule
from equipoise.ledger.envelope import Signature
from equipoise.trial.state.arms import NO_ARMS, ArmSet, every_arm, from_mask, to_mask

VerdictStatus = Literal["binding", "waiting", "accepted", "overruled", "lapsed", "voided"]


class Decision(Struct, frozen=True):
    """Who accepted or overruled a verdict, and why."""

    seq: int
    at: datetime
    by: str
    reason: str
    signature: Signature | None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A verdict as the committee sees it. One that closes several arms is split, so that each is decided by itself."""

    id: int
    seq: int
    design: Design
    rule_number: int
    subgroup: str | None
    arms: ArmSet
    may_win: ArmSet
    probabilities: tuple[int, ...]
    bound: int
    final: bool
    fate: VerdictStatus
    too_few_reported: bool = False
    decision: Decision | None = None

    @property
    def rule(self) -> StoppingRule:
        return self.design.stopping[self.rule_number - 1]

    @property
    def took_effect(self) -> bool:
        return self.fate in ("binding", "accepted")


class SubgroupStatus(NamedTuple):
    open: ArmSet
    won: ArmSet = NO_ARMS
    ended: bool = False
    awaits_final_look: bool = False


@dataclass(frozen=True)
class TrialArms:
    """The status of the arms in each of a design's subgroups. It is one row of an `allocation.status.ArmStatus`."""

    design: Design
    subgroups: tuple[SubgroupStatus, ...]
    control: int

    @classmethod
    def at_start(cls, design: Design) -> "TrialArms":
        control = NO_CONTROL if design.control_index is None else design.control_index
        return cls(design, (SubgroupStatus(every_arm(design)),) * len(design.subgroups), control)

    @classmethod
    def of(cls, design: Design, row: status.ArmStatus) -> "TrialArms":
        parts = map(from_mask, row.open[0]), map(from_mask, row.won[0]), row.ended[0].tolist()
        subgroups = map(SubgroupStatus, *parts, row.awaits_final_look[0].tolist())
        return cls(design, tuple(subgroups), int(row.control[0]))

    @property
    def row(self) -> status.ArmStatus:
        """The same status as a batch of one row. It is shared, so it must not be changed."""
        return _row(len(self.design.arms), self.subgroups, self.control)

    @property
    def open(self) -> ArmSet:
        """The arms that are open in any subgroup."""
        return reduce(or_, (each.open for each in self.subgroups))

    @property
    def won(self) -> ArmSet:
        return reduce(or_, (each.won for each in self.subgroups))

    @property
    def concluded(self) -> bool:
        return all(each.ended for each in self.subgroups)

    def undecided(self, verdict: Verdict) -> ArmSet:
        """The arms that are still open in the verdict's subgroup, or in any if it has none."""
        return from_mask(self.row.undecided(self._place(verdict))[0])

    def enacting(self, verdict: Verdict) -> "TrialArms":
        row, design = self.row.copy(), self.design
        arms, may_win = to_mask(design, [verdict.arms]), to_mask(design, [verdict.may_win])
        row.enact(verdict.rule, status.Verdicts(0, self._place(verdict), np.array([0]), arms, may_win, True))
        return TrialArms.of(design, row)

    def amended(self, design: Design, closed: ArmSet) -> "TrialArms":
        """The status after an amendment. A new subgroup starts with the arms that are open in any other."""
        added = every_arm(design) - every_arm(self.design)
        before = dict(zip(self.design.subgroups, self.subgroups, strict=True))
        fresh = before.get(None) or SubgroupStatus(self.open, ended=self.concluded)
        subgroups = tuple(before.get(level, fresh) for level in design.subgroups)
        row = TrialArms(design, subgroups, self.control).row.copy()
        row.add_arms(np.array([0]), to_mask(design, [added])[0])
        row.open[:] &= ~to_mask(design, [closed])
        return TrialArms.of(design, row)

    def _place(self, verdict: Verdict) -> int | None:
        return None if verdict.subgroup is None else self.design.subgroups.index(verdict.subgroup)


@lru_cache(256)
def _row(arms: int, subgroups: tuple[SubgroupStatus, ...], control: int) -> status.ArmStatus:
    return status.ArmStatus(
        open=np.array([[[arm in each.open for arm in range(arms)] for each in subgroups]]),
        won=np.array([[[arm in each.won for arm in range(arms)] for each in subgroups]]),
        ended=np.array([[each.ended for each in subgroups]]),
        awaits_final_look=np.array([[each.awaits_final_look for each in subgroups]]),
        control=np.array([control]),
    )


class Amendment(NamedTuple):
    design: Design
    closed: ArmSet


Change = Amendment | tuple[Verdict, ...]
"""An amendment, or the verdicts that one rule enacted together."""


@dataclass(frozen=True)
class VerdictHistory:
    """Every verdict, and the arms' status. `arms` is `first` with the `changes` applied, so one can be taken back."""

    first: TrialArms
    arms: TrialArms
    verdicts: tuple[Verdict, ...] = ()
    changes: tuple[Change, ...] = ()
    lapsed_at_closing: tuple[int, ...] = ()

    @property
    def waiting(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.fate == "waiting"]

    def adding(self, verdict: Verdict) -> "VerdictHistory":
        """The history with a new verdict, split by arm if it closes arms. One that is already waiting is not added."""
        each_arm = [ArmSet([arm]) for arm in sorted(verdict.arms)]
        waiting = [(each.rule, each.subgroup, each.arms, each.final) for each in self.waiting]
        new = [
            arms
            for arms in (each_arm if verdict.rule.closes_arms else [verdict.arms])
            if verdict.fate == "binding" or (verdict.rule, verdict.subgroup, arms, verdict.final) not in waiting
        ]
        added = tuple(replace(verdict, id=id, arms=arms) for id, arms in enumerate(new, len(self.verdicts) + 1))
        history = replace(self, verdicts=self.verdicts + added)
        return history._changed(added) if verdict.fate == "binding" else history

    def deciding(self, id: int, decision: Decision, *, accepted: bool) -> "VerdictHistory":
        verdict = self.verdicts[id - 1]
        if verdict.id != id or verdict.fate != "waiting":
            raise ValueError("the verdict was not waiting")
        decided = replace(verdict, fate="accepted" if accepted else "overruled", decision=decision)
        history = replace(self, verdicts=tuple(decided if each is verdict else each for each in self.verdicts))
        if not accepted:
            return history
        drops = (each for each in history.waiting if each.rule.then == "drop" and each.subgroup == verdict.subgroup)
        to_be_dropped = reduce(or_, (each.arms for each in drops), NO_ARMS)
        return history._changed((replace(decided, may_win=decided.may_win - to_be_dropped),)).lapsing_overtaken(
            self.arms
        )

    def amending(self, design: Design, closed: ArmSet) -> "VerdictHistory":
        """The history after an amendment. A waiting verdict lapses if its arm closed, or it ranks arms that changed."""
        history = self._changed(Amendment(design, closed))
        arms, changed = history.arms, history.arms.open != self.arms.open

        def outdated(verdict: Verdict) -> bool:
            return bool(verdict.arms - arms.open) or (changed and verdict.rule.criterion.ranks_arms)

        return history.marking("lapsed", lambda each: each.fate == "waiting" and outdated(each))

    def lapsing_overtaken(self, before: TrialArms) -> "VerdictHistory":
        """A waiting verdict can no longer be accepted once recruitment has ended, or its arm or the control is gone."""

        def overtaken(verdict: Verdict) -> bool:
            return bool(verdict.arms - self.arms.undecided(verdict)) or self.arms.control != before.control

        return self.marking("lapsed", lambda each: each.fate == "waiting" and overtaken(each))

    def closing(self) -> "VerdictHistory":
        """The history just before the final look. Waiting verdicts lapse, since that look tests the rules again."""
        lapsed = tuple(each.id for each in self.waiting)
        arms = TrialArms.of(self.arms.design, self.arms.row.for_final_look())
        return replace(self.marking("lapsed", lambda each: each.id in lapsed), arms=arms, lapsed_at_closing=lapsed)

    def reopening(self, *, wait_again: bool) -> "VerdictHistory":
        """The history after reopening. The final look's verdicts stay on record, and no longer hold."""
        history = self.marking("waiting", lambda each: wait_again and each.id in self.lapsed_at_closing)
        return replace(history.taking_back("lapsed", lambda each: each.final), lapsed_at_closing=())

    def taking_back(self, fate: VerdictStatus, chosen: Callable[[Verdict], bool]) -> "VerdictHistory":
        """Mark the chosen verdicts, and work out the arms' status again without them."""
        history = replace(self.marking(fate, chosen), arms=self.first, changes=())
        for change in self.changes:
            if isinstance(change, Amendment) or not chosen(change[0]):
                history = history._changed(change)
        return history

    def marking(self, fate: VerdictStatus, chosen: Callable[[Verdict], bool]) -> "VerdictHistory":
        return replace(
            self, verdicts=tuple(replace(each, fate=fate) if chosen(each) else each for each in self.verdicts)
        )

    def drawable(self, full: ArmSet, *, hold: bool = True) -> tuple[ArmSet, ...]:
        """For each subgroup, the arms that can be drawn: none once it has ended, or its control is full.

        If the design holds while a verdict waits, it is as if every waiting verdict had been accepted.
        """
        arms = self.arms
        if hold and arms.design.allocation.while_waiting == "hold":
            arms = reduce(TrialArms.enacting, self.waiting, arms)
        no_control = arms.control in full
        return tuple(NO_ARMS if each.ended or no_control else each.open - full for each in arms.subgroups)

    def _changed(self, change: Change) -> "VerdictHistory":
        if isinstance(change, Amendment):
            arms = self.arms.amended(*change)
        else:
            arms = self.arms.enacting(replace(change[0], arms=reduce(or_, (each.arms for each in change))))
        return replace(self, arms=arms, changes=(*self.changes, change))
