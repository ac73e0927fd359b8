"""Commands that take a trial through its life: start, amend, pause, decide, close."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from equipoise.design import Design, check_amendment
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import known_site, require_unlocked
from equipoise.trial.commands.looks import due_analysis, take_look
from equipoise.trial.keyring import Keyring
from equipoise.trial.state.arms import arm_names, arm_set, every_arm
from equipoise.trial.state.tallies import cutoff
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of


def start(design: Design, keyring: Keyring, documents: Mapping[str, str]) -> ev.TrialStarted:
    chain = keyring.new_chain(design.max_participants)
    return ev.TrialStarted(
        ev.ALGORITHM,
        design.document(),
        dict(documents),
        keyring.public_key,
        chain.salt,
        chain.commitment,
        chain.chain_length,
    )


def amend(
    state: TrialState,
    design: Design | None,
    close_arms: Sequence[str],
    reason: str,
    documents: Mapping[str, str],
) -> Iterator[ev.TrialFact]:
    require_unlocked(state)
    reason, old, new = clean_reason(reason), state.design, design or state.design
    check_amendment(old, new)
    open_arms = state.course.open | every_arm(new) & ~every_arm(old)
    closing = open_arms & arm_set(new, (one_of("arm", arm, new.arms) for arm in close_arms))
    if new.control in arm_names(new, closing):
        raise Refused("The control cannot be closed.")
    if closing and (open_arms & ~closing).bit_count() < 2:
        raise Conflict("That would leave fewer than two open arms. End recruitment instead.")
    if new.max_participants < min(state.enrolled, old.max_participants):
        raise Conflict(f"max_participants cannot be under the {state.enrolled:,} who are randomized.")
    if state.course.concluded and new.arms != old.arms:
        raise Conflict("A verdict has ended recruitment, so a new arm could never be drawn.")
    for number, rule in enumerate(new.stopping, 1):
        seen = state.schedule.analysed.get(new.target_of(rule).name, 0)
        is_new = all((rule.when, rule.looks) != (before.when, before.looks) for before in old.stopping)
        if is_new and rule.looks and rule.looks[-1] <= seen and "final" not in rule.at:
            raise Conflict(f"Stopping rule {number} would never run: a look has already seen {seen:,} outcomes.")
    if closing or documents or new.document() != old.document():
        yield ev.DesignAmended(new.document(), reason, arm_names(new, closing), dict(documents))


def add_site(state: TrialState, site: str) -> Iterator[ev.TrialFact]:
    site = clean_name("site", site)
    if folded(site) not in state.sites:
        require_unlocked(state)
        yield ev.SiteAdded(site)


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
        raise Conflict("The trial is not recruiting, so it cannot be paused.")


def resume(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    """Lifts one thing: an integrity halt, or else a pause, or else an end of recruitment that someone ordered."""
    reason = clean_reason(reason)
    if "integrity" not in state.halts:
        require_unlocked(state)
        if "restore" in state.halts:
            raise Conflict("The database was restored. Only `equipoise trial recover` lifts that halt.")
        if state.phase == "recruiting":
            return
        if not (state.paused or state.recruitment_ended):
            raise Conflict("Recruitment is over, so there is nothing to resume.")
    yield ev.TrialResumed(reason)


def end_recruitment(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    require_unlocked(state)
    reason = clean_reason(reason)
    if not state.recruitment_ended:
        yield ev.RecruitmentEnded(reason)


def decide(state: TrialState, verdict: int, reason: str, *, accepted: bool) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if not 1 <= verdict <= len(state.course.rulings):
        raise NotFound(f"There is no verdict {verdict}.")
    fate = state.course.rulings[verdict - 1].fate
    if fate == "waiting":
        yield ev.VerdictDecided(verdict, accepted, reason)
    elif fate != ("accepted" if accepted else "overruled"):
        raise Conflict(f"Verdict {verdict} is not waiting for a decision: it is {fate}.")


def outstanding(state: TrialState, now: datetime) -> int:
    """Participants with an outcome that has not come, or whose follow-up has not passed."""
    outcomes = state.design.outcomes
    latest = min(cutoff(target, now) for target in state.design.targets.values())
    return sum(p.counts and (len(p.values) < len(outcomes) or p.since > latest) for p in state.roster)


def close(state: TrialState, now: datetime, reason: str | None) -> Iterator[ev.TrialFact]:
    if state.closed:
        return
    if state.halts:
        raise Conflict("The trial is halted. Resume or recover it before closing.")
    reason = clean_reason(reason) if reason else None
    waiting = outstanding(state, now)
    if waiting and not reason:
        raise Conflict(
            f"{waiting:,} participant(s) have outcomes outstanding or are still in follow-up. Give a reason to "
            "close all the same: outcomes that are overdue will then count as missing."
        )
    if state.draws_are_stale and not reason:
        raise Conflict(
            "No draws have been fitted to the last outcomes. Upload some, or give a reason to close without."
        )
    yield from due_analysis(state, now)
    final = take_look(state, now, "final")
    yield final
    if final.failed:
        raise Conflict("The final look could not be integrated, so the trial stays open.")
    yield ev.TrialClosed(waiting, reason)


def reopen(state: TrialState, reason: str) -> Iterator[ev.TrialFact]:
    """Back to follow-up. Both final looks stay in the log."""
    if not state.closed:
        raise Conflict("The trial is not closed.")
    yield ev.TrialReopened(clean_reason(reason))
