"""The projector: all that is known about a trial, rebuilt by applying its events in order."""

import re
from collections.abc import Iterable
from copy import copy
from datetime import datetime
from typing import Any, Literal

from equipoise.allocation.evidence import Evidence
from equipoise.design import Design
from equipoise.stats import JointDraws
from equipoise.trial import events as ev
from equipoise.trial.keyring import Commitment
from equipoise.trial.names import Names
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
from equipoise.trial.state.timeline import Timeline
from equipoise.trial.state.verdicts import ArmStatus
from equipoise.trial.text import folded
from equipoise.versions import GUARDS, LOG_FORMAT, algorithm_numbered

Phase = Literal["recruiting", "paused", "follow-up", "closed"]


class TrialState:
    """Built from the first event. `apply` raises if an event cannot follow those before it."""

    def __init__(self, first: ev.Event, uploads: Uploads) -> None:
        started = first.data
        if not isinstance(started, ev.TrialStarted):
            raise ValueError("the log does not begin with the start of a trial")
        self.seq = 1
        self.started, self.last_event_at = first, first.at
        self.timeline = Timeline(first.at)
        self.algorithm = algorithm_numbered(started.algorithm)
        self.guards = GUARDS[LOG_FORMAT]
        """Those that the next event is held to. They are today's, except while an audit is at an older event."""
        self.format: int = first.version
        self.releases = [(1, first.release)]
        """The seq at which each stretch of the log begins, and the release that wrote it. Format 1 names none."""
        self.design = Design.model_validate(started.design)
        self.arms_since = {1: every_arm(self.design)}
        """All of the design's arms, by the seq from which it had them."""
        self.sites = Names[str]()
        self._add_sites(self.design.sites)
        self.suspended: set[str] = set()
        self.zones: dict[str, str] = {}
        self.redcap: dict[str, Any] | None = None

        self.roster = Roster()
        self.enrolled = 0
        """Participants who count: everyone but duplicates."""
        self.filled = False
        """Whether the trial has been full, with no restart or new maximum since."""
        self.drawn = 0
        self.outcomes_changed = 0
        """The seq of the latest event that changed what is known of the outcomes."""
        self.by_number = Names[Participant]()
        self.next_number = 1
        self.stock = Stock()
        self.kit_changes = 0
        """Rises whenever a kit leaves its shelf, so that a restore can tell whether it lost any such event."""

        self.balance = Balance(self.design)
        self.looks = Looks(self.design, uploads)

        self.pause: ev.Event | None = None
        self.recruitment_ended = False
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
        twin.by_number.update({number: twins[participant.seq] for number, participant in self.by_number.items()})
        twin.timeline = self.timeline.copy()
        twin.looks = self.looks.copy(twins)
        return twin

    @property
    def closed(self) -> bool:
        return self.closed_at is not None

    @property
    def paused(self) -> bool:
        return self.pause is not None

    @property
    def phase(self) -> Phase:
        if self.closed_at:
            return "closed"
        if not self.has_room or self._awaits_restart:
            return "follow-up"
        return "paused" if self.pause else "recruiting"

    @property
    def has_room(self) -> bool:
        """Whether the design and the verdicts allow another participant."""
        return not self.looks.recruitment_over and self.enrolled < self.design.max_participants

    @property
    def can_restart(self) -> bool:
        """Whether recruitment is over, and a statistician's signature would start it again."""
        return not self.closed and self.has_room and self._awaits_restart

    @property
    def _awaits_restart(self) -> bool:
        return self.recruitment_ended or (self.filled and self.guards.firm_sample_size)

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
        fitted_to = self.looks.upload.data_as_of if self.looks.upload else 0
        return bool(self.design.allocation.posterior) and self.outcomes_changed > fitted_to

    def is_doubtful(self, seq: int) -> bool:
        """Whether a check has ever found fault with this event."""
        return seq in _seqs_of(self.known_faults)

    def holder_of(self, code: str) -> Participant | None:
        """The participant who was given this kit, at randomization or as a replacement."""
        holder = self.stock.holder(code)
        return self.roster[holder] if holder else None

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
        self.timeline.add(self.seq, event.at)
        if event.release != self.releases[-1][1]:
            self.releases.append((self.seq, event.release))
        if event.version > self.format:
            self.format = event.version
        if event.request:
            self.remember_request(event)
        fact = event.data
        if isinstance(fact, ev.ParticipantRandomized):
            self._enrol(fact, event.at)
        elif isinstance(fact, ev.RecordEvent):
            self._change_record(self.roster[fact.participant], fact)
        elif isinstance(fact, ev.LookEvent):
            self.looks.apply(self, fact, event.actor)
        elif isinstance(fact, ev.KitEvent):
            self._change_stock(fact, event.version)
        elif isinstance(fact, ev.IntegrityEvent):
            self._protect(fact, event.version)
        else:
            self._steer(event)

    def _enrol(self, fact: ev.ParticipantRandomized, at: datetime) -> None:
        design = self.design
        arm = design.arms.index(fact.arm)
        eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
        since = at if fact.draw else fact.randomized_at or LONG_AGO
        offered = self.looks.open_at(since) if fact.source == "manual" else self.looks.offered
        available = (offered if eligible is None else offered & eligible) | 1 << arm
        site = self.sites[fact.site.casefold()]
        levels = tuple(map(fact.strata.__getitem__, design.strata))
        if (strata := self._strata.get(levels)) is None:
            if any(level not in design.strata[factor] for factor, level in fact.strata.items()):
                raise ValueError("a stratum is not in the design")
            strata = self._strata[levels] = fact.strata
        participant = Participant(
            id=fact.participant,
            seq=self.seq,
            site=site,
            arm=arm,
            available=available,
            source=fact.source,
            since=since,
            strata=strata,
            eligible=eligible,
            number=fact.number,
            kit=fact.kit,
            values={},
            covariates=fact.covariates,
            first_covariates=fact.covariates,
        )
        self.roster.add(participant)
        if fact.draw:
            self.link = bytes.fromhex(fact.draw.link)
            self.links_used += 1
            self.drawn += 1
            self.filled = False
            if self.method == "blocks":
                stratum = self.balance.stratum(site, strata, eligible)
                self.balance.take_place(stratum, self.looks.available(strata, eligible), self.link, arm)
        self._count_enrolled(participant, 1)
        self.looks.enrolled(participant)
        if fact.number:
            self.by_number.add(fact.number, participant)
            self.next_number += 1
        if fact.kit:
            self._give_kit(fact.kit, participant, must_be_listed=fact.source != "imported")

    def _count_enrolled(self, participant: Participant, sign: int) -> None:
        self.enrolled += sign
        self.filled |= self.enrolled >= self.design.max_participants
        if self.design.allocation.rule == "minimization" and participant.seq > self._balanced_since:
            stratum = self.balance.stratum(participant.site, participant.strata, participant.eligible)
            self.balance.count(stratum, participant.arm, sign)

    def _change_record(self, participant: Participant, fact: ev.RecordEvent) -> None:
        self.looks.record_changing(participant, self)
        participant.history += (self.seq,)
        match fact:
            case ev.OutcomesRecorded():
                participant.values = participant.values | fact.values
                self.outcomes_changed = self.seq
            case ev.OutcomesRetracted():
                participant.values = {k: v for k, v in participant.values.items() if k not in fact.outcomes}
                self.outcomes_changed = self.seq
            case ev.CovariatesRecorded():
                participant.covariates = {**participant.covariates, **fact.values}
            case ev.ParticipantFlagged():
                counted, others = participant.counts, tuple(f for f in participant.flags if f != fact.flag)
                participant.flags = others if fact.lifted else (*others, fact.flag)
                if fact.flag == "duplicate":
                    participant.same_as = fact.same_as
                self._count_enrolled(participant, participant.counts - counted)
            case ev.StrataCorrected():
                participant.corrected_strata = fact.strata
            case ev.ParticipantUnblinded():
                participant.flags += ("unblinded",) * ("unblinded" not in participant.flags)
        self.looks.record_changed(participant)

    def _give_kit(self, code: str, participant: Participant, *, must_be_listed: bool = True) -> None:
        self.stock.give(code, participant.id, must_be_listed=must_be_listed)
        self.stock.events[self.seq] = ()
        self.kit_changes += 1

    def _change_stock(self, fact: ev.KitEvent, log_format: int) -> None:
        self.stock.events[self.seq] = fact.kits if isinstance(fact, ev.KitsAdded | ev.KitsRelisted) else ()
        match fact:
            case ev.KitsAdded():
                self.stock.add(fact.kits, shelve_held=not GUARDS[log_format].safe_kits)
            case ev.KitsRelisted():
                self.stock.relist(fact.kits)
            case ev.KitReplaced():
                participant = self.roster[fact.participant]
                self._give_kit(fact.kit, participant)
                participant.replacement_kit = fact.kit
                participant.history += (self.seq,)
            case ev.KitsRetired():
                for code in fact.codes:
                    self.stock.remove(code, fact.condition)
            case ev.KitsCounted():
                self.stock.counted(fact.site, fact.missing, fact.found)
        # During a restore's halt, only a kit that is entered as given makes up for a lost event.
        if not isinstance(fact, ev.KitsAdded | ev.KitReplaced) and "restore" not in self.halts:
            self.kit_changes += 1

    def _steer(self, event: ev.Event) -> None:
        match fact := event.data:
            case ev.DesignAmended():
                self._amend(fact)
            case ev.SiteAdded():
                self._add_sites([fact.site])
            case ev.SiteSuspended():
                self.suspended.add(fact.site)
            case ev.SiteReinstated():
                self.suspended.remove(fact.site)
            case ev.SiteZoneSet():
                self.zones[fact.site] = fact.zone
            case ev.RedcapConnected():
                self.redcap = fact.mapping
            case ev.RedcapDisconnected():
                self.redcap = None
            case ev.TrialPaused():
                self.pause = event
            case ev.TrialResumed() if "integrity" in self.halts:
                self._lift_halt("integrity", event.version)
            case ev.TrialResumed():
                self.pause, self.recruitment_ended = None, False
                self.filled = self.enrolled >= self.design.max_participants
            case ev.RecruitmentEnded():
                self.recruitment_ended, self.pause = True, None
            case ev.TrialClosed():
                self.closed_at = event.at
            case ev.TrialReopened():
                if not self.closed:
                    raise ValueError("the trial was not closed")
                self.closed_at, self.recruitment_ended, self.pause = None, True, None
                self.looks.reopened(self)
            case _:
                raise ValueError("the trial had started already")

    def _add_sites(self, sites: list[str]) -> None:
        for site in sites:
            if folded(site) not in self.sites:
                self.sites.add(site, site)

    def _amend(self, fact: ev.DesignAmended) -> None:
        old, new = self.design, Design.model_validate(fact.design)
        if fact.algorithm is not None:
            self.algorithm = algorithm_numbered(fact.algorithm)
        self.design, self.arms_since[self.seq] = new, every_arm(new)
        self._add_sites(new.sites)
        if new.max_participants != old.max_participants:
            self.filled = self.enrolled >= new.max_participants
        self.looks.amended(self, fact)
        self._strata = {}
        if not same_balance(old, new):
            self.balance, self._balanced_since = Balance(new), self.seq

    def _protect(self, fact: ev.IntegrityEvent, log_format: int) -> None:
        match fact:
            case ev.TrialHalted():
                if fact.cause == "restore":
                    self._restore_found(fact, log_format)
                self.halts[fact.cause] = fact
            case ev.TrialRecovered():
                self.kit_changes = max(self.kit_changes, self.halts["restore"].kit_changes or 0) + 1
                self._lift_halt("restore", log_format)
                self.recoveries.append(fact)
                if fact.count_kits:
                    self.stock.uncounted = sorted(self.sites.values())
            case ev.TimesCorrected():
                self._correct_times(fact)
            case ev.ChainStarted():
                self._commit_to(fact)
            case ev.KeyChanged():
                self.public_key = fact.public_key

    def _restore_found(self, fact: ev.TrialHalted, log_format: int) -> None:
        if "restore" not in self.halts:
            self.restored_at = self.seq, len(self.roster) if fact.kept is None else fact.kept
        if not GUARDS[log_format].safe_kits:  # format 1 skipped numbers, where a recovery now starts a new series
            self.next_number += max(fact.assignments, self.design.max_participants)

    def _lift_halt(self, cause: ev.HaltCause, log_format: int) -> None:
        faults = self.halts.pop(cause).faults
        self.acknowledged.update(faults)
        if GUARDS[log_format].safe_kits:
            self.stock.doubt(_seqs_of(faults), self.sites.values())

    def _correct_times(self, fact: ev.TimesCorrected) -> None:
        if not 1 <= fact.first <= fact.last < self.seq:
            raise ValueError("the events to correct are not in the log")
        shift = fact.at - self.timeline.at(fact.first)
        self.timeline.shift(fact.first, fact.last, shift)
        for participant in self.roster:
            if participant.source == "drawn" and fact.first <= participant.seq <= fact.last:
                participant.since += shift
        self.looks.void(self, fact.first)

    def _commit_to(self, fact: ev.TrialStarted | ev.ChainStarted) -> None:
        self.chain = Commitment(fact.salt, fact.commitment, fact.chain_length)
        self.link = bytes.fromhex(fact.commitment)
        self.links_used = 0


def _seqs_of(faults: Iterable[str]) -> set[int]:
    """A fault's name is KIND@SEQ#DIGEST."""
    return {int(found[1]) for fault in faults if (found := re.search("@([0-9]+)#", fault))}
