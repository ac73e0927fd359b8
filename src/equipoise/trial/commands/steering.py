"""Commands that take a trial through its life: start, amend, pause, decide, close."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn
from zoneinfo import available_timezones

from equipoise.design import Design, check_amendment
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import known_site, likely_duplicate, require_distinct, require_unlocked
from equipoise.trial.commands.look_guards import check_amended_looks
from equipoise.trial.commands.looks import due_analysis, take_look
from equipoise.trial.commands.running import Step
from equipoise.trial.keyring import Keyring
from equipoise.trial.names import Names
from equipoise.trial.state.arms import arm_names, arm_set, every_arm
from equipoise.trial.state.tallies import cutoff
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of, optional_text
from equipoise.versions import LATEST_ALGORITHM


def start(design: Design, keyring: Keyring, documents: Mapping[str, str]) -> ev.TrialStarted:
    _require_distinct_sites(design.sites, Names())
    chain = keyring.new_chain(design.max_participants)
    return ev.TrialStarted(
        algorithm=LATEST_ALGORITHM.number,
        design=design.document(),
        documents=dict(documents),
        public_key=keyring.public_key,
        salt=chain.salt,
        commitment=chain.commitment,
        chain_length=chain.chain_length,
    )


def amend(
    state: TrialState,
    design: Design | None,
    close_arms: Sequence[str],
    reason: str,
    documents: Mapping[str, str],
    *,
    upgrade_algorithm: bool = False,
) -> Iterator[ev.TrialFact]:
    """Amend the design or close arms. The algorithm stays, unless `upgrade_algorithm` moves it to the latest."""
    require_unlocked(state)
    reason, old, new = clean_reason(reason), state.design, design or state.design
    check_amendment(old, new)
    if state.guards.lookalike_names:
        _require_distinct_sites(new.sites, state.sites.copy())
    open_arms = state.looks.open | (every_arm(new) - every_arm(old))
    closing = open_arms & arm_set(new, (one_of("arm", arm, new.arms, "close_arms") for arm in close_arms))
    if state.looks.control in arm_names(new, closing):
        raise Refused("The control cannot be closed.", field="close_arms")
    if closing and len(open_arms - closing) < 2:
        raise Conflict("That would leave fewer than two open arms. End recruitment instead.", field="close_arms")
    if new.max_participants < min(state.enrolled, old.max_participants):
        raise Conflict(f"max_participants cannot be under the {state.enrolled:,} who are randomized.", field="design")
    if new.arms != old.arms and state.looks.arms.amended(new, closing).concluded:
        raise Conflict("A verdict has ended recruitment, so a new arm could never be drawn.", field="design")
    check_amended_looks(state, new)
    algorithm = LATEST_ALGORITHM.number if upgrade_algorithm and state.algorithm != LATEST_ALGORITHM else None
    if closing or documents or algorithm or new.document() != old.document():
        yield ev.DesignAmended(new.document(), reason, arm_names(new, closing), dict(documents), algorithm)


def _require_distinct_sites(sites: Sequence[str], known: Names[str]) -> None:
    for site in sites:
        if folded(site) not in known:
            if alike := known.alike(site):
                raise likely_duplicate("site", site, alike, "design")
            known.add(site, site)


def add_site(state: TrialState, site: str) -> Iterator[ev.TrialFact]:
    site = clean_name("site", site, "site")
    if folded(site) not in state.sites:
        require_unlocked(state)
        require_distinct(state, "site", site, state.sites.alike(site), "site")
        yield ev.SiteAdded(site)


def set_site_zone(state: TrialState, site: str, zone: str) -> Iterator[ev.TrialFact]:
    site = known_site(state, site)
    spelled = next((name for name in available_timezones() if folded(name) == folded(zone)), None)
    if spelled is None:
        raise Refused(f"Unknown time zone {zone!r:.70}. Give an IANA name, such as Europe/London.", field="zone")
    if state.zones.get(site) != spelled:
        require_unlocked(state)
        yield ev.SiteZoneSet(site, spelled)


def connect_redcap(state: TrialState, mapping: dict[str, Any]) -> Iterator[ev.TrialFact]:
    if mapping != state.redcap:
        require_unlocked(state)
        yield ev.RedcapConnected(mapping)


def disconnect_redcap(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    """Allowed in a closed trial too."""
    reason = clean_reason(reason)
    if state.redcap is not None:
        yield ev.RedcapDisconnected(reason)


def suspend_site(state: TrialState, site: str, reason: str, *, suspended: bool) -> Iterator[ev.TrialFact]:
    """A suspended site cannot randomize, and can still enter outcomes."""
    site, reason = known_site(state, site), clean_reason(reason)
    if suspended != (site in state.suspended):
        require_unlocked(state)
        yield ev.SiteSuspended(site, reason) if suspended else ev.SiteReinstated(site, reason)


def pause(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if state.phase == "recruiting":
        yield ev.TrialPaused(reason)
    elif state.phase != "paused":
        raise Conflict("The trial is not recruiting, so it cannot be paused.", code="not_recruiting")


def resume(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    """Lifts an integrity halt if there is one. Otherwise it lifts a pause, or restarts recruitment."""
    reason = clean_reason(reason)
    if "integrity" not in state.halts:
        require_unlocked(state)
        if "restore" in state.halts:
            raise Conflict("The database was restored. Only `equipoise trial recover` lifts that halt.", code="halted")
        if state.phase == "recruiting":
            return
        can_resume = state.has_room if state.guards.exact_records else (state.paused or state.recruitment_ended)
        if not can_resume:
            raise Conflict("Recruitment is over, so there is nothing to resume.", code="nothing_to_resume")
    yield ev.TrialResumed(reason)


def end_recruitment(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    require_unlocked(state)
    reason = clean_reason(reason)
    if not state.recruitment_ended:
        yield ev.RecruitmentEnded(reason)


def decide(state: TrialState, verdict: int, reason: str, *, accepted: bool) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if not 1 <= verdict <= len(state.looks.verdicts):
        raise NotFound(f"There is no verdict {verdict}.", field="verdict")
    fate = state.looks.verdicts[verdict - 1].fate
    if fate == "waiting":
        yield ev.VerdictDecided(verdict, accepted, reason)
    elif fate != ("accepted" if accepted else "overruled"):
        raise Conflict(
            f"Verdict {verdict} is not waiting for a decision: it is {fate}.", code="not_waiting", field="verdict"
        )


def outstanding(state: TrialState, now: datetime) -> int:
    """How many participants lack an outcome, or are still in follow-up."""
    fields = state.design.fields
    latest = min(cutoff(target, now) for target in state.design.targets.values())
    return sum(p.counts and (len(p.values) < len(fields) or p.since > latest) for p in state.roster)


def closing_concerns(state: TrialState, now: datetime) -> list[str]:
    """What closing now would leave undone, in words for unblinded readers. Closing despite any needs a reason."""
    concerns = []
    if waiting := outstanding(state, now):
        concerns.append(
            f"Outcomes are outstanding or still in follow-up for {waiting:,} participant{'s' * (waiting != 1)}. "
            "Outcomes that are overdue will count as missing."
        )
    if state.draws_are_stale:
        concerns.append("No draws have been fitted to the last outcomes. Upload some first.")
    if state.guards.deliberate_verdicts:
        for verdict in state.looks.history.waiting:
            if not verdict.final:
                arms = ", ".join(arm_names(verdict.design, verdict.arms))
                what = f"{verdict.rule.then}: {arms}" + (f" in {verdict.subgroup}" if verdict.subgroup else "")
                concerns.append(f"Verdict {verdict.id} ({what}) is waiting for the committee, and will lapse.")
    return concerns


def closing(state: TrialState, now: datetime, reason: str | None) -> ev.TrialClosed:
    """The event that closes the trial, if it may be closed."""
    if state.halts:
        raise Conflict("The trial is halted. Resume or recover it before closing.", code="halted")
    reason = optional_text(reason)
    if not reason and (concerns := closing_concerns(state, now)):
        message = f"{' '.join(concerns)} Give a reason to close all the same."
        raise Conflict(message, code="reason_needed", field="reason")
    return ev.TrialClosed(outstanding(state, now), reason)


def close(state: TrialState, now: datetime, reason: str | None) -> Iterator[Step]:
    """An interim analysis that is due comes first, since its verdict may be a reason not to close."""
    if not state.closed:
        yield from due_analysis(state, now)
        yield partial(_close_with_final_look, reason=reason)


def _close_with_final_look(state: TrialState, now: datetime, reason: str | None) -> Iterator[Step]:
    closed, final = closing(state, now, reason), take_look(state, now, "final")
    yield final
    yield _refuse_failed_look if final.failed else closed


def _refuse_failed_look(state: TrialState, now: datetime) -> NoReturn:
    """This is a step of its own, so that the failed look is logged first."""
    raise Conflict("The final look could not be integrated, so the trial stays open.", code="look_failed")


def reopen(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    """Return a closed trial to follow-up. Its final look stays in the log."""
    if not state.closed:
        raise Conflict("The trial is not closed.", code="not_closed")
    yield ev.TrialReopened(clean_reason(reason))
