"""The part of a trial's state that concerns looks: the tallies, the schedule, the verdicts and the open arms."""

from collections.abc import Mapping
from copy import copy
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from equipoise.allocation import stopping
from equipoise.allocation.evidence import NO_CONTROL
from equipoise.allocation.schedule import Cause, Counter, bounds_due, targets_awaited
from equipoise.arrays import Integers
from equipoise.design import Design
from equipoise.errors import CannotRandomize
from equipoise.ledger.envelope import Actor
from equipoise.trial import events as ev
from equipoise.trial.state.arms import NO_ARMS, ArmSet, arm_set, from_mask
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.look_cache import LookCache
from equipoise.trial.state.roster import LONG_AGO, Participant
from equipoise.trial.state.schedule import Schedule
from equipoise.trial.state.snapshot import AnalysisPlan, Look, Snapshot
from equipoise.trial.state.tallies import Tallies
from equipoise.trial.state.verdicts import Decision, TrialArms, Verdict, VerdictHistory

if TYPE_CHECKING:
    from equipoise.trial.state.trial_state import TrialState


class RuleLook(NamedTuple):
    """What the stopping rules were tested on at one look, and the arms and schedule as they stood just before."""

    seq: int
    at: datetime
    enrolled: int
    arms: TrialArms
    cause: Cause
    checks: list[ev.Check]
    counts: Mapping[Counter, int]
    seen: Mapping[Counter, int]


class Offer(NamedTuple):
    """The arms that could be drawn during some period: `anywhere`, and at each level of the subgroups' `factor`.

    `drawable` leaves out arms that are on hold. In a design without subgroups, the factor and its one level are "".
    """

    anywhere: ArmSet
    factor: str
    drawable: Mapping[str, ArmSet]


class Looks:
    """Commands read this. Only `transitions` changes it, through the methods from `enrolled` onwards."""

    def __init__(self, design: Design, uploads: Uploads) -> None:
        self.design = design
        self.designs = [(1, design)]
        """Each design that has been in force, with the seq that brought it in."""
        self.cache = LookCache(design, uploads)
        self.tallies = Tallies(design)
        self.schedule = Schedule.starting(design, self.cache.models, {})
        self.look: Look | None = None
        self.look_seqs: list[int] = []
        self.rule_looks: list[RuleLook] = []
        self.latest: ev.LookTaken | None = None
        self.final_at: datetime | None = None
        """The time of the final look's data, unless the trial was reopened since."""
        self.upload: ev.DrawsUploaded | None = None
        self.uploaded_at: datetime | None = None
        self.arms_added: list[int] = []
        """The seq of each amendment that added arms after the first participant."""
        self.late_arms: ArmSet = NO_ARMS
        self.journal: list[tuple[int, datetime, Participant]] = []
        """For a slow model: each change to a record since the standing look's data, with the record as it had been."""
        self._assigned = [0] * len(design.arms)
        self._offered_since: list[tuple[datetime, Offer]] = []
        first = TrialArms.at_start(design)
        self._set_history(VerdictHistory(first, first), LONG_AGO)

    def copy(self, twins: Mapping[int, Participant]) -> "Looks":
        """Returns a copy that refers to `twins`, which are the copied participants by their seq."""
        twin = copy(self)
        vars(twin).update({name: part.copy() for name, part in vars(self).items() if isinstance(part, list)})
        twin.tallies, twin.cache = self.tallies.copy(twins), self.cache.for_design(self.design)
        return twin

    def comparable(self, now: datetime) -> dict[str, object]:
        """All that depends on the log alone, for the nightly check to compare with a cold rebuild."""
        counts = [self.tallies.reached(counter, now) for counter in self.schedule.seen]
        tallies = self.tallies.snapshot(now), self.tallies.groups, counts
        return vars(self) | {
            "cache": None,
            "tallies": tallies,
            "schedule": repr(self.schedule),
            "rule_looks": len(self.rule_looks),
        }

    @property
    def arms(self) -> TrialArms:
        return self.history.arms

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return self.history.verdicts

    @property
    def control(self) -> str | None:
        """The present control, which a verdict can have replaced."""
        return None if self.arms.control == NO_CONTROL else self.design.arms[self.arms.control]

    @property
    def full(self) -> ArmSet:
        if not self.design.allocation.max_per_arm:
            return NO_ARMS
        return from_mask(np.array(self._assigned) >= self.design.max_per_arm)

    def available(self, strata: Mapping[str, str], eligible: ArmSet | None) -> ArmSet:
        """The arms that a participant can be drawn to."""
        arms = self.drawable[self.design.subgroup_of(strata) if len(self.drawable) > 1 else 0]
        return arms if eligible is None else arms & eligible

    def require_drawable(self, strata: Mapping[str, str]) -> None:
        if len(self.available(strata, None)) < 2:
            subgroup = self.design.subgroup_of(strata)
            level = self.design.subgroups[subgroup]
            where = f" where {self.design.subgroup_factor} is {level}" if level else ""
            if len(self.history.drawable(self.full, hold=False)[subgroup]) < 2:
                raise CannotRandomize(f"Recruitment has ended{where}.", code="recruitment_ended")
            raise CannotRandomize(f"Recruitment is on hold{where} until a waiting verdict is decided.", code="on_hold")

    def offered_at(self, time: datetime, strata: Mapping[str, str]) -> ArmSet:
        """The arms that a draw could then have given to someone in these strata."""
        offer = next(offer for since, offer in reversed(self._offered_since) if since <= time)
        return offer.drawable.get(strata.get(offer.factor, "")) or offer.anywhere

    def analysis(self, state: "TrialState") -> AnalysisPlan:
        return self.cache.analysis(state.algorithm, self.upload, self.open)

    def look_due(self, state: "TrialState", now: datetime) -> Cause | None:
        """The look that must be taken before the next draw."""
        schedule = self.schedule
        if (state.enrolled >= schedule.next_allocation or schedule.calendar_due(now)) and state.phase == "recruiting":
            return "allocation"
        return "stopping" if schedule.next_stopping and self._stopping_look_due(state, now) else None

    def look_ready(self, state: "TrialState", now: datetime) -> Cause | None:
        """The look that is due and has nothing to wait for, so that it need not wait for the next participant."""
        if state.algorithm.prompt_looks and state.phase in ("recruiting", "paused"):
            if self.schedule.calendar_due(now):
                return "allocation"
            if state.enrolled >= max(self.schedule.next_allocation, 1) and self._data_complete(state, now):
                return "allocation"
        return "stopping" if self._stopping_look_due(state, now) else None

    def bounds(self, cause: Cause, now: datetime) -> Integers:
        """Each stopping rule's bound, for a look that is about to be taken."""
        return bounds_at(self.design, self.cache, cause, self.schedule.seen, self._counts(now))

    def history_after(self, state: "TrialState", seq: int, look: ev.LookTaken, bounds: Integers) -> VerdictHistory:
        """The verdicts and arms as they stand once a look's verdicts are recorded."""
        design, final = self.design, look.cause == "final"
        history = self.history.closing() if final else self.history
        evidence = self.analysis(state).evidence([Snapshot(self.tallies.groups, look.tallies, state.enrolled)])
        checks = iter(look.checks)
        for logged in look.verdicts:
            rule, arms = design.stopping[logged.rule - 1], history.arms
            subgroup = None if logged.subgroup is None else design.subgroups.index(logged.subgroup)
            row, among = arms.row, arms.row.undecided(subgroup)
            enough = stopping.has_enough_outcomes(evidence, rule, subgroup, np.array([0]), among, row.control)
            tested = next(each for each in checks if (each.rule, each.subgroup) == (logged.rule, logged.subgroup))
            verdict = Verdict(
                id=0,
                seq=seq,
                design=design,
                rule_number=logged.rule,
                subgroup=logged.subgroup,
                arms=arm_set(design, logged.arms),
                may_win=from_mask(enough[0]),
                probabilities=tuple(tested.probabilities),
                bound=int(bounds[logged.rule - 1]),
                final=final,
                fate="binding" if design.allocation.binding and not logged.too_few_reported else "waiting",
                too_few_reported=logged.too_few_reported,
            )
            history = history.adding(verdict)
            if verdict.fate == "binding" and state.algorithm.verdicts_overtake:
                history = history.lapsing_overtaken(arms)
        return history

    def enrolled(self, participant: Participant) -> None:
        self.tallies.enrol(participant)
        if self.design.allocation.max_per_arm:
            self._count_assigned(participant, max(participant.since, self._offered_since[-1][0]))

    def record_changing(self, participant: Participant, state: "TrialState") -> None:
        """Called before any change to a participant's record. `record_changed` follows the change."""
        if self.cache.slow:
            self.journal.append((state.seq, state.last_event_at, copy(participant)))
        if participant.values or participant.flags:
            self.tallies.count(participant, -1)
        if self.design.allocation.max_per_arm:
            self._assigned[participant.arm] -= participant.counts
            self._changed_at = state.last_event_at

    def record_changed(self, participant: Participant) -> None:
        self.tallies.count(participant, 1)
        if self.design.allocation.max_per_arm:
            self._count_assigned(participant, self._changed_at)

    def amended(self, state: "TrialState", fact: ev.DesignAmended) -> None:
        """Apply an amendment. `state` has the new design already."""
        old, new = self.design, state.design
        self.design, self.cache = new, self.cache.for_design(new)
        self.designs.append((state.seq, new))
        if len(new.arms) > len(old.arms) and len(state.roster):
            self.arms_added.append(state.seq)
            self.late_arms |= arm_set(new, new.arms[len(old.arms) :])
        self._assigned = [0] * len(new.arms)
        for participant in state.roster if new.allocation.max_per_arm else ():
            self._assigned[participant.arm] += participant.counts
        if _tallied(old) != _tallied(new):
            self.tallies = Tallies(new, state.roster)
        self._restart_schedule(self.schedule.seen)
        self._set_history(self.history.amending(new, arm_set(new, fact.closed_arms)), state.last_event_at)

    def void(self, state: "TrialState", first: int) -> None:
        """Take back every look from the event `first` on, with its verdicts, once misdated events are corrected."""
        voided = [each for each in self.rule_looks if each.seq >= first]
        self.rule_looks = self.rule_looks[: len(self.rule_looks) - len(voided)]
        self.tallies = Tallies(self.design, state.roster)
        self._restart_schedule(voided[0].seen if voided else self.schedule.seen)
        self._offered_since = [(min(since, state.timeline.at(state.seq)), each) for since, each in self._offered_since]
        self._set_history(self.history.taking_back("voided", lambda each: each.seq >= first), state.last_event_at)

    def reopened(self, state: "TrialState") -> None:
        self.final_at = None
        self._set_history(self.history.reopening(wait_again=state.algorithm.verdicts_wait_again), state.last_event_at)

    def apply(self, state: "TrialState", fact: ev.LookEvent, actor: Actor) -> None:
        """Apply a look, an upload or a decision. `state` has the event's seq and time already."""
        at = state.last_event_at
        match fact:
            case ev.LookTaken():
                self._take_look(state, fact)
            case ev.DrawsUploaded():
                self.upload, self.uploaded_at, self.look = fact, at, None
            case ev.VerdictDecided():
                decision = Decision(state.seq, at, actor.name, fact.reason, actor.signature)
                self._set_history(self.history.deciding(fact.verdict, decision, accepted=fact.accepted), at)

    def _take_look(self, state: "TrialState", fact: ev.LookTaken) -> None:
        design, seq, at, enrolled = self.design, state.seq, state.last_event_at, state.enrolled
        before, counts, final = self.arms, self._counts(at), fact.cause == "final"
        data_seq, data_at = fact.as_of or (seq - 1, at)
        if not fact.failed and (fact.verdicts or final):
            self._set_history(self.history_after(state, seq, fact, self.bounds(fact.cause, at)), at)
        self.look_seqs.append(seq)
        self.latest = fact
        if design.stopping:
            self.rule_looks.append(
                RuleLook(seq, at, enrolled, before, fact.cause, fact.checks, counts, self.schedule.seen)
            )
        self.schedule = self.schedule.after(design, self.cache.models, fact.cause, at, enrolled, counts)
        if fact.failed:
            return
        if final:
            self.final_at = data_at
            return
        data = Snapshot(self.tallies.groups, fact.tallies, enrolled)
        probabilities = fact.probabilities_by_subgroup(design.subgroups)
        open_arms, control = self._open_by_subgroup, self.arms.control
        self.look = Look(seq, at, data_seq, data_at, data, open_arms, control, probabilities, any(probabilities))
        if self.journal:
            self.journal = [change for change in self.journal if change[0] > data_seq]

    def _restart_schedule(self, seen: Mapping[Counter, int]) -> None:
        """Drop the standing look, and start the schedule again from the counts that the rules have `seen`."""
        self.look, self.journal = None, []
        self.schedule = Schedule.starting(self.design, self.cache.models, seen)

    def _count_assigned(self, participant: Participant, at: datetime) -> None:
        self._assigned[participant.arm] += participant.counts
        if self.full != self._full:
            self._set_history(self.history, at)

    def _set_history(self, history: VerdictHistory, at: datetime) -> None:
        """Store the history, and work out from it the sets of arms that every draw reads."""
        self.history, self._full, self._changed_at = history, self.full, at
        self.open: ArmSet = history.arms.open
        """The arms that are open in any subgroup. Rules judge these, even once they are full."""
        self.offered: ArmSet = self.open - self._full
        self.concluded = history.arms.concluded
        self.drawable = history.drawable(self._full)
        self.recruitment_over = all(len(arms) < 2 for arms in history.drawable(self._full, hold=False))
        self._open_by_subgroup = tuple(each.open for each in history.arms.subgroups)
        by_level = {level or "": arms for level, arms in zip(self.design.subgroups, self.drawable, strict=True)}
        offer = Offer(self.offered, self.design.subgroup_factor or "", by_level)
        if not self._offered_since or offer != self._offered_since[-1][1]:
            self._offered_since.append((at, offer))

    def _counts(self, now: datetime) -> dict[Counter, int]:
        return {counter: self.tallies.reached(counter, now) for counter in self.schedule.seen}

    def _stopping_look_due(self, state: "TrialState", now: datetime) -> bool:
        reached = (self.tallies.reached(counter, now) >= count for counter, count in self.schedule.next_stopping)
        return any(reached) and not (state.closed or self.concluded)

    def _data_complete(self, state: "TrialState", now: datetime) -> bool:
        used = targets_awaited(self.design, self.cache.models)
        return bool(used) and all(self.tallies.reached((name, "followed"), now) >= state.enrolled for name in used)


def bounds_at(
    design: Design, cache: LookCache, cause: Cause, seen: Mapping[Counter, int], counts: Mapping[Counter, int]
) -> Integers:
    """Each stopping rule's bound at a look whose data have reached `counts`, under a design of any time."""

    def row(values: Mapping[Counter, int]) -> dict[Counter, Integers]:
        return {counter: np.array([value]) for counter, value in values.items()}

    models = cache.for_design(design).models if design is not cache.design else cache.models
    bounds: Integers = bounds_due(design, models, cause, row(seen), row(counts))[0]
    return bounds


def _tallied(design: Design) -> object:
    """The parts of a design that its tallies depend on."""
    return design.arms, list(design.outcomes.items()), design.subgroups, repr(design.utility)
