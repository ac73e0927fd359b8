"""The nightly check. One node runs it each day, and each other node checks its own cache, files and key."""

import socket
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from threading import Event

from msgspec import Struct

from equipoise.errors import Refused
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.home import Home
from equipoise.service.nightly.checks import Interrupted, TrialCheck, clock_gap, installation_faults, missing_trials
from equipoise.service.nightly.notices import IMBALANCE, LASTING_WARNINGS, Detail, Notice
from equipoise.service.nightly.runs import Claim, NightlyChecked, check_day, logged_runs
from equipoise.service.settings import Settings, load_settings


class NightlyRun(Struct, frozen=True):
    """The result of a check. `summary` is what was logged. `details` are unblinded, and are not stored."""

    ok: bool
    summary: NightlyChecked
    details: list[Detail]


def run_nightly(
    home: Home, force: bool = False, *, settings: Settings | None = None, stop: Event | None = None
) -> NightlyRun | None:
    """Run the check, and queue its alerts. Without `force`, return None if today's is done or under way elsewhere."""
    started_at = home.clock()
    day = check_day(started_at, (settings or load_settings(home.path)).nightly.at)
    claim = Claim(home, day)
    if not claim.take(force=force):
        return None

    def pulse() -> None:
        _raise_if_set(stop)
        with suppress(Refused):  # at worst another node repeats the work
            claim.renew()

    try:
        previous = next(iter(logged_runs(home, 1)), None)
        details = [*installation_faults(home), *missing_trials(home)]
        details += clock_gap(home, previous.finished_at if previous else None)
        audited = {}
        for trial in home.trial_ids():
            check = _check_trial(home, trial, pulse, previous.audited.get(trial, 0) if previous else 0, audit=True)
            details += check.found
            audited[trial] = check.audited
        summary = NightlyChecked(day, socket.gethostname(), started_at, home.clock(), _notices(details), audited)
        raised = [*_alerts(summary.notices, previous.notices if previous else []), *_unblinded_alerts(details)]
        recorded = claim.complete(summary, raised, force=force)
    except BaseException:
        with suppress(Refused):
            claim.release()
        raise
    return NightlyRun(summary.clean, summary, details) if recorded else None


def check_node(home: Home, stop: Event | None = None) -> list[Notice]:
    """Check what only this node can see. Each node that did not run the day's check does this."""
    details = missing_trials(home)
    for trial in home.trial_ids():
        details += _check_trial(home, trial, lambda: _raise_if_set(stop), 0, audit=False).found
    notices = [notice for notice in _notices(details) if notice.kind != "halted"]  # a halt raises its own alert
    if notices:
        with home.ledger.writing("alerts") as transaction:
            enqueue(transaction.connection, _alerts(notices, []), home.clock())
    return notices


def _check_trial(home: Home, trial: str, pulse: Callable[[], None], audited_before: int, *, audit: bool) -> TrialCheck:
    """Check one trial. If the check itself fails, as it may on a busy database, it is tried once more."""
    first = TrialCheck(home, trial, pulse, audited_before)
    first.run(audit=audit)
    if all(detail.kind != "unchecked" for detail in first.found):
        return first
    second = TrialCheck(home, trial, pulse, audited_before)
    second.found += (detail for detail in first.found if detail.kind == "cache")
    second.run(audit=audit)
    return second


def _raise_if_set(stop: Event | None) -> None:
    if stop and stop.is_set():
        raise Interrupted


def _notices(details: Iterable[Detail]) -> list[Notice]:
    counts: Counter[tuple[str | None, str]] = Counter()
    for detail in details:
        counts[detail.trial, detail.kind] += detail.count
    return [Notice(trial, kind, count) for (trial, kind), count in counts.items() if kind != IMBALANCE]


def _alerts(notices: list[Notice], before: list[Notice]) -> Iterator[Alert]:
    """The operators' alerts. A lasting warning raises one only if its count has grown since the run `before`."""
    told = {(notice.trial, notice.kind): notice.count for notice in before if notice.kind in LASTING_WARNINGS}
    for notice in notices:
        if notice.count > told.get((notice.trial, notice.kind), 0):
            count = f"The nightly check on {socket.gethostname()} counted {notice.count:,}."
            message = " ".join(filter(None, [notice.meaning, notice.remedy, count]))
            yield Alert(f"nightly-{notice.kind}", "operators", message, notice.trial)


def _unblinded_alerts(details: list[Detail]) -> Iterator[Alert]:
    for detail in details:
        if detail.kind == IMBALANCE:
            message = "The draws stray from their weights more than chance usually allows. The audit gives the figures."
            yield Alert(f"nightly-{IMBALANCE}", "unblinded", message, detail.trial)
        elif detail.kind == "stock":
            message = "Kits are running low, will soon be too old to give, or must be counted. Sign in to see which."
            yield Alert("low-stock", "pharmacists", message, detail.trial, detail.site)
