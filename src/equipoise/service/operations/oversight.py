"""Running a trial: sites, pauses, amendments, verdicts and closing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from hashlib import file_digest
from pathlib import Path

from equipoise.design import Design, checked_design
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.history_order import checking_periods
from equipoise.service.operations.recovery import checkpoint
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.service.store.slow_work import Stage, Work, write_in_stages
from equipoise.trial.commands import clock, looks, steering
from equipoise.trial.commands.running import Step
from equipoise.trial.events import TrialFact
from equipoise.trial.signatures import resuming_meaning
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason

Documents = Iterable[str | Path] | Mapping[str, str]
"""Files such as the protocol, or their names with their SHA-256 in hex. Only the hashes are logged."""


def add_site(trial: TrialContext, site: str, zone: str | None = None) -> Stored:
    """Add a site. `zone` is the IANA name of its time zone, such as Europe/London."""

    def command(state: TrialState, _: datetime) -> Iterator[Step]:
        yield from steering.add_site(state, site)
        if zone:
            yield lambda state, _: steering.set_site_zone(state, site, zone)

    return trial.write(Action.MANAGE_SITES, command)


def set_site_zone(trial: TrialContext, site: str, zone: str) -> Stored:
    return trial.write(Action.MANAGE_SITES, lambda state, _: steering.set_site_zone(state, site, zone))


def suspend_site(trial: TrialContext, site: str, reason: str) -> Stored:
    return trial.write(Action.MANAGE_SITES, lambda state, _: steering.suspend_site(state, site, reason, suspended=True))


def reinstate_site(trial: TrialContext, site: str, reason: str) -> Stored:
    return trial.write(
        Action.MANAGE_SITES, lambda state, _: steering.suspend_site(state, site, reason, suspended=False)
    )


def pause(trial: TrialContext, reason: str) -> Stored:
    return trial.write(Action.PAUSE, lambda state, _: steering.pause(state, reason))


def resume(trial: TrialContext, reason: str) -> Stored:
    """Lift a halt or a pause, or restart recruitment. The statistician must sign for a halt or a restart."""
    trial.require(Action.PAUSE)
    with trial.log.current() as state:
        action = _resuming(state)

    def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
        if _resuming(state) != action:
            raise Conflict("The trial's state has just changed. Look at it again before you resume.", code="stale")
        return steering.resume(state, reason)

    return trial.write(action, command)


def end_recruitment(trial: TrialContext, reason: str) -> Stored:
    """End recruitment. The trial goes into follow-up, where outcomes are still accepted."""
    return trial.write(Action.END_RECRUITMENT, lambda state, _: steering.end_recruitment(state, reason))


def amend(
    trial: TrialContext,
    design: Design | None = None,
    *,
    reason: str,
    close_arms: Sequence[str] = (),
    documents: Documents = (),
    upgrade_algorithm: bool = False,
) -> Stored:
    """Amend the design, or close arms, from now on. `design` is the whole of the new design.

    The trial keeps its version of the algorithm, unless `upgrade_algorithm` moves it to the latest.
    """
    trial.require(Action.AMEND)
    checked, hashes = design and checked_design(design.document()), document_hashes(documents)

    def command(state: TrialState, _: datetime) -> Iterator[Step]:
        return steering.amend(state, checked, close_arms, reason, hashes, upgrade_algorithm=upgrade_algorithm)

    return trial.write(Action.AMEND, checking_periods(checked, command))


def look(trial: TrialContext, reason: str) -> Stored:
    """Take an unscheduled look. It runs the stopping rules, and later draws use it."""
    trial.require(Action.STEER)
    reason = clean_reason(reason)
    stage = Stage(
        lambda state, now: looks.slow_look(state, now, "unscheduled"),
        lambda state, now: looks.unscheduled_look(state, now, reason),
    )
    return write_in_stages(partial(trial.write, Action.STEER), stage)


def decide(trial: TrialContext, verdict: int, *, accept: bool, reason: str) -> Stored:
    """Accept or override a stopping rule's verdict, which is given by its number."""
    return trial.write(Action.DECIDE, lambda state, _: steering.decide(state, verdict, reason, accepted=accept))


def close(trial: TrialContext, reason: str | None = None) -> Stored:
    """Take the final look, lock the data and sign a checkpoint. Outstanding outcomes need a `reason`."""
    trial.require(Action.CLOSE)
    trial.log.take_due_looks()

    def slow_work(state: TrialState, now: datetime) -> Work | None:
        if work := looks.slow_look(state, now, "final"):
            steering.closing(state, now, reason)  # a refusal need not wait for the fit
        return work

    stage = Stage(slow_work, lambda state, now: steering.close(state, now, reason))
    stored = write_in_stages(partial(trial.write, Action.CLOSE), stage)
    try:
        checkpoint(trial)
    except Refused as refusal:
        raise type(refusal)(
            f"The trial is closed, but has no closing checkpoint yet. {refusal}", code="no_checkpoint"
        ) from None
    return stored


def correct_times(
    trial: TrialContext, at: datetime, reason: str, *, first: int | None = None, last: int | None = None
) -> Stored:
    """Correct events that a wrong clock dated. Event `first` really happened `at` this time.

    The events up to `last` move with it, and every look from `first` on is void. By default, the misdated events
    are those that are dated in the future.
    """
    return trial.write(
        Action.CORRECT_CLOCK, lambda state, now: clock.correct_times(state, now, at, reason, first=first, last=last)
    )


def reopen(trial: TrialContext, reason: str) -> Stored:
    """Reopen a closed trial, so that its data can be corrected."""
    return trial.write(Action.REOPEN, lambda state, _: steering.reopen(state, reason))


def document_hashes(documents: Documents) -> dict[str, str]:
    """Each document's name with its SHA-256."""
    if isinstance(documents, Mapping):
        if any(len(digest) != 64 or set(digest.lower()) - set("0123456789abcdef") for digest in documents.values()):
            raise Refused("A document's hash must be its SHA-256: 64 hex digits.", field="documents")
        return {clean_reason(name): digest.lower() for name, digest in documents.items()}
    hashes = {}
    for path in map(Path, documents):
        if path.name in hashes:
            raise Refused(f"Two documents are named {path.name}.", field="documents")
        try:
            with path.open("rb") as file:
                hashes[clean_reason(path.name)] = file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise NotFound(f"Cannot read the document {path}: {error.strerror}.", field="documents") from None
    return hashes


def _resuming(state: TrialState) -> Action:
    """The action whose signature resuming needs now."""
    meaning = resuming_meaning(state)
    return Action[meaning.name] if meaning else Action.PAUSE
