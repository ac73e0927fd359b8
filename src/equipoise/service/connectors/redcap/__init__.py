"""The REDCap connector: it randomizes from a saved form, writes the answer back, and reads outcomes.

These are the calls that the CLI, the API, the console and the nightly check make. With no `caller`, they act as
whoever holds the home folder.
"""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct

from equipoise.errors import Conflict, Forbidden, Refused, Unavailable
from equipoise.service.connectors.redcap.checks import structure_problems, value_problems
from equipoise.service.connectors.redcap.client import Client
from equipoise.service.connectors.redcap.connector import Connector, Scope
from equipoise.service.connectors.redcap.drafting import draft_mapping
from equipoise.service.connectors.redcap.mapping import RedcapMapping, address_problems, refusal
from equipoise.service.connectors.redcap.project import read_project
from equipoise.service.connectors.redcap.store import LEASE_SECONDS, Problem, Store
from equipoise.service.home import Home
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.pending_write import Stored
from equipoise.service.store.search import holding, records_where
from equipoise.service.store.trial_log import TrialLog
from equipoise.trial import events as ev
from equipoise.trial.commands import steering

LONGEST_RECORD_NAME = 100
_NOT_SET_UP = "The connection was not completed. Run `equipoise redcap connect` again."


class RedcapStatus(Struct, frozen=True):
    """The state of a trial's connector, which blinded staff may see.

    `fault` says why the connector has stopped, and `problems` concern single records. `trigger_path` is the end of
    the Data Entry Trigger's URL, and is given only to those who may connect.
    """

    connected: bool
    url: str | None = None
    project_id: int | None = None
    trigger_path: str | None = None
    triggered_at: datetime | None = None
    polled_at: datetime | None = None
    reconciled_at: datetime | None = None
    fault: str | None = None
    problems: list[Problem] = []


def draft(home: Home, trial: str, url: str, token_variable: str, timezone: str) -> str:
    """The text of a mapping file, filled in as far as the project's metadata allow."""
    if problems := list(address_problems(url, token_variable, timezone)):
        raise refusal(problems)
    with home.log(trial).current() as state:
        design, sites = state.design, list(state.sites.values())
    with Client(url, token_variable) as client:
        project = read_project(client, None, with_groups=True)
    return draft_mapping(project, design, sites, url, token_variable, timezone)


def connect(home: Home, trial: str, source: str | Path | Mapping[str, Any], caller: Caller | None = None) -> Stored:
    """Check a mapping against the design and the project, and log it as a signed event. It replaces any earlier one."""
    caller = caller or home.owner
    caller.require(Action.CONNECT, trial)
    log, mapping = home.log(trial), RedcapMapping.read(source)
    with log.current() as state:
        design, sites = state.design, list(state.sites.values())
    with Client(mapping.url, mapping.token_variable) as client:
        project = read_project(client, mapping.project_id, with_groups=bool(mapping.groups))
    problems = [
        *structure_problems(mapping, project, design, sites),
        *value_problems(mapping, project, design, sites),
    ]
    if problems:
        raise refusal(problems)
    same_project = _last_project_id(log) in (None, mapping.project_id)
    stored, _ = log.write(caller, Action.CONNECT, lambda state, _: steering.connect_redcap(state, mapping.document()))
    Store(home, trial).open(same_project=same_project)
    return stored


def disconnect(home: Home, trial: str, reason: str, caller: Caller | None = None) -> Stored:
    caller = caller or home.owner
    caller.require(Action.CONNECT, trial)
    stored, _ = home.log(trial).write(
        caller, Action.CONNECT, lambda state, _: steering.disconnect_redcap(state, reason)
    )
    Store(home, trial).close()
    return stored


def status(home: Home, trial: str, caller: Caller | None = None) -> RedcapStatus:
    caller = caller or home.owner
    caller.require(Action.OVERSEE, trial)
    if (mapping := _mapping(home, trial)) is None:
        return RedcapStatus(connected=False)
    store = Store(home, trial)
    key, progress = store.trigger_key(), store.progress()
    shows_key = key and caller.may(Action.CONNECT, trial)
    return RedcapStatus(
        connected=True,
        url=mapping["url"],
        project_id=mapping["project_id"],
        trigger_path=f"/v1/trials/{trial}/redcap/trigger?key={key}" if shows_key else None,
        triggered_at=progress.triggered_at,
        polled_at=progress.polled_at,
        reconciled_at=progress.reconciled_at,
        fault=progress.fault if key else _NOT_SET_UP,
        problems=store.problems(),
    )


def accept_trigger(home: Home, trial: str, key: str, record: str) -> None:
    """Queue a record to be read through the API. Nothing else in a trigger is used, because it is not signed."""
    store = Store(home, trial)
    expected = store.trigger_key() if trial.isprintable() else None
    if expected is None or not secrets.compare_digest(key.encode(errors="replace"), expected.encode()):
        raise Forbidden("That is not the trigger's URL. Copy it from `equipoise redcap status`.", field="key")
    if not (0 < len(record) <= LONGEST_RECORD_NAME and record.isprintable()):
        raise Refused("A trigger must name a record.", field="record")
    store.add_trigger(record)


def poll(home: Home, trial: str) -> None:
    """Read the records that have changed, as the daemon does every minute."""
    _run(home, trial, "changes", lambda: None)


def reconcile(home: Home, trial: str, pulse: Callable[[], None] = lambda: None) -> int:
    """Compare every record with the log, and count those with a problem. A trial that is not connected has none."""
    if _mapping(home, trial) is None:
        return 0
    _run(home, trial, "everything", pulse)
    return len({problem.record for problem in Store(home, trial).problems()})


def _run(home: Home, trial: str, scope: Scope, pulse: Callable[[], None]) -> None:
    """Run the connector once. If another node is running it, wait for that run to end first."""
    connector, deadline = Connector(home, trial, pulse), time.monotonic() + 2 * LEASE_SECONDS
    while not connector.run(scope):
        if _mapping(home, trial) is None:
            raise Conflict("The trial is not connected to REDCap.", code="not_connected")
        if Store(home, trial).trigger_key() is None:
            raise Unavailable(_NOT_SET_UP)
        if time.monotonic() > deadline:
            raise Unavailable("Another node is running the REDCap connector. Try again later.", code="busy")
        pulse()
        time.sleep(0.25)


def _last_project_id(log: TrialLog) -> int | None:
    """The project that the trial was last connected to, even if it has been disconnected since."""
    for _, body, _ in reversed(records_where(log.ledger, log.stream, holding(type="RedcapConnected"))):
        with suppress(DecodeError):
            if isinstance(data := ev.decode(body).data, ev.RedcapConnected):
                return int(data.mapping["project_id"])
    return None


def _mapping(home: Home, trial: str) -> dict[str, Any] | None:
    with home.log(trial).current() as state:
        return state.redcap
