"""The projector: all that is known about a trial, rebuilt by applying its events in order."""

from copy import copy
from datetime import datetime
from typing import Literal

from equipoise.allocation.evidence import Evidence
from equipoise.design import Design
from equipoise.errors import Refused
from equipoise.stats import JointDraws
from equipoise.trial import events as ev
from equipoise.trial.keyring import Commitment
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_set, every_arm
from equipoise.trial.state.balance import Balance, same_balance
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.looks import Looks
from equipoise.trial.state.looks import Method as Method
from equipoise.trial.state.roster import LONG_AGO, Participant, Roster
from equipoise.trial.state.schedule import Schedule
from equipoise.trial.state.snapshot import Look
from equipoise.trial.state.stock import Stock
from equipoise.trial.state.tallies import Tallies, TallySnapshot
from equipoise.trial.state.verdicts import ArmStatus
from equipoise.trial.text import folded

Phase = Literal["recruiting", "paused", "follow-up", "closed"]


class TrialState:
    """Built from the first event. `apply` raises if an event cannot follow those before it."""

    def __init__(self, first: ev.Event, uploads: Uploads) -> None:
        started = first.data
        if not isinstance(started, ev.TrialStarted) or started.algorithm != ev.ALGORITHM:
            raise Refused("The log does not begin with a trial that this release of Equipoise can follow.")
        self.seq = 1
        self.started, self.last_event_at = first, first.at
        self.design = Design.model_validate(started.design)
        self.arms_since = {1: every_arm(self.design)}
        """All of the design's arms, by the seq from which it had them."""
        self.sites = {folded(site): site for site in self.design.sites}
        self.suspended: set[str] = set()

        self.roster = Roster()
        self.enrolled = 0
        """Participants who count: everyone but duplicates."""
        self.drawn = 0
        self.outcomes_changed = 0
        """The seq of the latest event that changed what is known of the outcomes."""
        self.by_number: dict[str, Participant] = {}
        self.next_number = 1
        self.stock = Stock()

        self.balance = Balance(self.design)
        self.looks = Looks(self.design, uploads)

        self.paused = self.recruitment_ended = False
        self.closed_at: datetime | None = None
        self.halts: dict[ev.HaltCause, ev.TrialHalted] = {}
        self.acknowledged: set[str] = set()
        """Faults that someone signed for when they resumed."""
        self.recoveries: list[ev.TrialRecovered] = []
        self.restored_at = 0, 0
        """The seq of the latest restore's first halt, and how many of the abandoned log's assignments were kept."""

        self.public_key = started.public_key
        self._commit_to(started)
        self.requests: dict[tuple[str, str], int] = {}
        """The seq at which each (actor, idempotency key) was used."""

        self._strata: dict[tuple[str, ...], dict[str, str]] = {}
        self._balanced_since = 1
        self.remember_request(first)

    def copy(self) -> "TrialState":
        """One that can go its own way. What is never changed in place is shared, so this is quick."""
        twin = copy(self)
        vars(twin).update(
            {name: part.copy() for name, part in vars(self).items() if isinstance(part, dict | set | list)}
        )
        twin.roster, twin.stock, twin.balance = self.roster.copy(), self.stock.copy(), self.balance.copy()
        twins = {participant.seq: participant for participant in twin.roster}
        twin.by_number = {number: twins[participant.seq] for number, participant in self.by_number.items()}
        twin.looks = self.looks.copy(twins)
        return twin

    @property
    def closed(self) -> bool:
        return self.closed_at is not None

    @property
    def phase(self) -> Phase:
        if self.closed_at:
            return "closed"
        if self.course.concluded or self.recruitment_ended or self.enrolled >= self.design.max_participants:
            return "follow-up"
        return "paused" if self.paused else "recruiting"

    @property
    def method(self) -> Method:
        return self.looks.method(self.enrolled)

    @property
    def known_faults(self) -> set[str]:
        """Those that halt the trial now, and those that were signed for."""
        return self.acknowledged.union(*(halt.faults for halt in self.halts.values()))

    @property
    def draws_are_stale(self) -> bool:
        """Whether an external posterior lacks outcomes that the log has."""
        fitted_to = self.upload.data_as_of if self.upload else 0
        return bool(self.design.allocation.posterior) and self.outcomes_changed > fitted_to

    def available(self, eligible: ArmSet | None) -> ArmSet:
        return self.course.open if eligible is None else self.course.open & eligible

    @property
    def tallies(self) -> Tallies:
        return self.looks.tallies

    @property
    def schedule(self) -> Schedule:
        return self.looks.schedule

    @property
    def look(self) -> Look | None:
        return self.looks.look

    @property
    def look_seqs(self) -> list[int]:
        return self.looks.look_seqs

    @property
    def course(self) -> ArmStatus:
        return self.looks.course

    @property
    def upload(self) -> ev.DrawsUploaded | None:
        return self.looks.upload

    def look_due(self, now: datetime) -> ev.LookCause | None:
        return self.looks.look_due(self, now)

    def analysis_due(self, now: datetime) -> bool:
        return self.looks.analysis_due(self, now)

    def tallies_at(self, now: datetime, *, final: bool = False) -> TallySnapshot:
        return self.looks.tallies_at(self, now, final=final)

    def evidence(self, look: Look) -> Evidence:
        return self.looks.evidence(look)

    def uploaded(self, upload: ev.DrawsUploaded) -> DrawTable:
        return self.looks.uploaded(upload)

    def draws(self) -> JointDraws | None:
        return self.looks.draws()

    def hold_draws(self, digest: str, table: DrawTable) -> None:
        self.looks.hold_draws(digest, table)

    def remember_request(self, event: ev.Event) -> None:
        if event.request:
            self.requests[event.actor.name, event.request.key] = self.seq

    def apply(self, event: ev.Event) -> None:
        self.seq += 1
        self.last_event_at = event.at
        if event.request:
            self.remember_request(event)
        match event.data:
            case ev.ParticipantRandomized() as fact:
                self._enrol(fact, event.at)
            case ev.OutcomesRecorded() as fact:
                participant = self.roster[fact.participant]
                self.looks.record_changing(participant)
                participant.values = participant.values | fact.values
                self.looks.record_changed(participant)
                self.outcomes_changed = self.seq
            case fact if isinstance(fact, ev.LookEvent):
                self.looks.apply(self, fact)
            case (
                ev.OutcomesRetracted()
                | ev.ParticipantFlagged()
                | ev.StrataCorrected()
                | ev.ParticipantUnblinded()
                | ev.KitReplaced() as fact
            ):
                participant = self.roster[fact.participant]
                self.looks.record_changing(participant)
                self._amend_record(participant, fact)
                self.looks.record_changed(participant)
            case fact:
                self._steer(fact)

    def _enrol(self, fact: ev.ParticipantRandomized, at: datetime) -> None:
        design = self.design
        arm = design.arms.index(fact.arm)
        eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
        since = at if fact.draw else fact.randomized_at or LONG_AGO
        offered = self.looks.open_at(since) if fact.source == "manual" else self.course.open
        available = (offered if eligible is None else offered & eligible) | 1 << arm
        site = self.sites[fact.site.casefold()]
        levels = tuple(map(fact.strata.__getitem__, design.strata))
        if (strata := self._strata.get(levels)) is None:
            if any(level not in design.strata[factor] for factor, level in fact.strata.items()):
                raise ValueError("a stratum is not in the design")
            strata = self._strata[levels] = fact.strata
        participant = Participant(
            fact.participant, self.seq, site, arm, available, fact.source, since, strata, eligible,
            fact.number, fact.kit, {},
        )  # fmt: skip
        self.roster.add(participant)
        if fact.draw:
            self.link = bytes.fromhex(fact.draw.link)
            self.links_used += 1
            self.drawn += 1
            if self.method == "blocks":
                self.balance.take_place(self.balance.stratum(site, strata, eligible), available, self.link, arm)
        self._count_enrolled(participant, 1)
        self.looks.enrolled(participant)
        if fact.number:
            if self.by_number.setdefault(folded(fact.number), participant) is not participant:
                raise ValueError("the number was given before")
            self.next_number += 1
        if fact.kit and (fact.source != "imported" or self.stock.find(fact.kit)):
            self.stock.remove(fact.kit, "dispensed")

    def _count_enrolled(self, participant: Participant, sign: int) -> None:
        self.enrolled += sign
        if self.design.allocation.rule == "minimization" and participant.seq > self._balanced_since:
            stratum = self.balance.stratum(participant.site, participant.strata, participant.eligible)
            self.balance.count(stratum, participant.arm, sign)

    def _amend_record(self, participant: Participant, fact: ev.TrialFact) -> None:
        match fact:
            case ev.OutcomesRetracted():
                participant.values = {k: v for k, v in participant.values.items() if k not in fact.outcomes}
                self.outcomes_changed = self.seq
            case ev.ParticipantFlagged():
                counted, others = participant.counts, tuple(f for f in participant.flags if f != fact.flag)
                participant.flags = others if fact.lifted else (*others, fact.flag)
                self._count_enrolled(participant, participant.counts - counted)
            case ev.StrataCorrected():
                participant.corrected_strata = fact.strata
            case ev.ParticipantUnblinded():
                participant.flags += ("unblinded",) * ("unblinded" not in participant.flags)
            case ev.KitReplaced():
                self.stock.remove(fact.kit, "dispensed")
                participant.replacement_kit = fact.kit

    def _steer(self, fact: ev.TrialFact) -> None:
        match fact:
            case ev.DesignAmended():
                self._amend(fact)
            case ev.SiteAdded():
                self.sites[folded(fact.site)] = fact.site
            case ev.SiteSuspended():
                self.suspended.add(fact.site)
            case ev.SiteReinstated():
                self.suspended.remove(fact.site)
            case ev.TrialPaused():
                self.paused = True
            case ev.TrialResumed():
                if halt := self.halts.pop("integrity", None):
                    self.acknowledged.update(halt.faults)
                elif self.paused:
                    self.paused = False
                else:
                    self.recruitment_ended = False
            case ev.RecruitmentEnded():
                self.recruitment_ended, self.paused = True, False
            case ev.TrialClosed():
                self.closed_at = self.last_event_at
            case ev.TrialReopened():
                if not self.closed:
                    raise ValueError("the trial was not closed")
                self.closed_at, self.recruitment_ended, self.paused = None, True, False
                self.looks.reopened(self)
            case ev.KitsAdded():
                self.stock.add(fact.kits)
            case ev.KitsRetired():
                for code in fact.codes:
                    self.stock.remove(code, fact.condition)
            case ev.TrialHalted():
                if fact.cause == "restore":
                    self._restore_found(fact)
                self.halts[fact.cause] = fact
            case ev.TrialRecovered():
                self.acknowledged.update(self.halts.pop("restore").faults)
                self.recoveries.append(fact)
            case ev.ChainStarted():
                self._commit_to(fact)
            case ev.KeyChanged():
                self.public_key = fact.public_key
            case _:
                raise ValueError("the trial had started already")

    def _restore_found(self, fact: ev.TrialHalted) -> None:
        if "restore" not in self.halts:
            self.restored_at = self.seq, len(self.roster) if fact.kept is None else fact.kept
        # Past every number that the abandoned events can have given out.
        self.next_number += max(fact.assignments, self.design.max_participants)

    def _amend(self, fact: ev.DesignAmended) -> None:
        old, new = self.design, Design.model_validate(fact.design)
        self.design, self.arms_since[self.seq] = new, every_arm(new)
        self.sites = {folded(site): site for site in new.sites} | self.sites
        self.looks.amended(self, fact)
        self._strata = {}
        if not same_balance(old, new):
            self.balance, self._balanced_since = Balance(new), self.seq

    def _commit_to(self, fact: ev.TrialStarted | ev.ChainStarted) -> None:
        self.chain = Commitment(fact.salt, fact.commitment, fact.chain_length)
        self.link = bytes.fromhex(fact.commitment)
        self.links_used = 0
