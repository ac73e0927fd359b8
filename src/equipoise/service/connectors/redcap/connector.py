"""One trial's connector. Each run holds the trial's lease, reads some records, and brings them and the log together.

Every step can be repeated safely, so a run that is cut short needs no repair: the next poll covers the same records.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from equipoise.errors import Unavailable
from equipoise.service.connectors.redcap.assignments import Assignments, Receipts
from equipoise.service.connectors.redcap.batch import Batch
from equipoise.service.connectors.redcap.checks import structure_problems
from equipoise.service.connectors.redcap.client import Client, RedcapFault
from equipoise.service.connectors.redcap.mapping import RedcapMapping
from equipoise.service.connectors.redcap.project import Project, read_project
from equipoise.service.connectors.redcap.records import Records, SomeRowRejected
from equipoise.service.connectors.redcap.store import Store
from equipoise.service.connectors.redcap.values import take_values
from equipoise.service.home import Home
from equipoise.service.permissions import connector_caller

RECORDS_PER_BATCH = 500
REQUESTS_KEPT_FOR_TRIGGERS = 12
"""A long run leaves this much of the rate limit unused, so that a trigger's answer does not wait for it."""
RENEWAL_SECONDS = 10
OVERLAP = timedelta(hours=27)
"""Longer than the difference between any two time zones, so that neither a clock change nor a wrong zone loses data."""

Scope = Literal["triggers", "changes", "everything"]


class Connector:
    """Runs one trial's connector. `pulse` is called before each request, and may raise to end the run."""

    def __init__(self, home: Home, trial: str, pulse: Callable[[], None] = lambda: None) -> None:
        self._home, self._log, self._store, self._pulse = home, home.log(trial), Store(home, trial), pulse
        self._caller = connector_caller(trial)
        self._renewed_at = 0.0
        self._document: dict[str, Any] | None = None
        self._checked: tuple[object, Project] | None = None
        """The mapping and token that were last used, and the project's structure as it was read with them."""

    def run(self, scope: Scope) -> bool:
        """Do one run. Returns False, having done nothing, if another node is running or the trial is not connected."""
        if not self._store.take_lease():
            return False
        self._renewed_at = time.monotonic()
        try:
            triggered = self._store.take_triggers()
            with self._log.current() as state:
                self._document = state.redcap
            if self._document is None:
                return False
            mapping = RedcapMapping.model_validate(self._document)
            with Client(mapping.url, mapping.token_variable, self._keep_lease) as client:
                self._run(client, mapping, scope, triggered)
        except RedcapFault as fault:
            self._checked = None
            self._store.note(fault=fault.message)
            raise
        finally:
            with suppress(Unavailable):  # it lapses by itself
                self._store.release_lease()
        return True

    def _run(self, client: Client, mapping: RedcapMapping, scope: Scope, triggered: list[str]) -> None:
        redcap = Records(client, self._project(client, mapping, afresh=scope != "triggers"), mapping)
        receipts, started = Receipts(self._log), client.server_time
        self._sync_triggered(redcap, triggered, receipts)
        if scope == "triggers":
            return
        read_up_to = None if scope == "everything" else self._store.progress().read_up_to
        with self._log.current() as state:
            # A kit is replaced in Equipoise, which changes nothing in REDCap for the poll to find.
            names = [each.id for each in state.roster if each.replacement_kit or not read_up_to]
        if read_up_to:
            names += redcap.names(changed_since=min(read_up_to, started) - OVERLAP)
        else:
            names += [*redcap.names(), *(problem.record for problem in self._store.problems())]

        def sync_new_triggers() -> None:
            client.leave_room(REQUESTS_KEPT_FOR_TRIGGERS)
            self._sync_triggered(redcap, self._store.take_triggers(), receipts)

        self._sync_in_batches(redcap, list(dict.fromkeys(names)), receipts, sync_new_triggers)
        now = self._home.clock()
        reconciled = {} if read_up_to else {"reconciled_at": now}
        self._store.note(read_up_to=started, polled_at=now, fault=None, **reconciled)

    def _sync_triggered(self, redcap: Records, triggered: list[str], receipts: Receipts) -> None:
        self._sync_in_batches(redcap, triggered, receipts)
        if triggered:
            self._store.note(triggered_at=self._home.clock())

    def _sync_in_batches(
        self, redcap: Records, names: list[str], receipts: Receipts, before_each: Callable[[], None] = lambda: None
    ) -> None:
        """Work through the records. A batch whose write REDCap refuses is halved, until the faulty record is alone."""
        batches = deque(names[start : start + RECORDS_PER_BATCH] for start in range(0, len(names), RECORDS_PER_BATCH))
        while batches:
            before_each()
            batch = batches.popleft()
            try:
                self._sync(redcap, batch, receipts)
            except SomeRowRejected:
                batches.extendleft([batch[len(batch) // 2 :], batch[: len(batch) // 2]])

    def _sync(self, redcap: Records, names: Sequence[str], receipts: Receipts) -> None:
        with self._log.current() as state:
            if state.redcap != self._document:
                raise Unavailable("The REDCap connection was changed or ended during this run.", code="busy")
        batch = Batch(self._log, redcap, self._store, names)
        assignments = Assignments(batch, self._home.trial(self._log.trial, self._caller), receipts)
        assignments.run()
        take_values(batch, assignments.matched, self._caller)
        batch.save(names)

    def _project(self, client: Client, mapping: RedcapMapping, *, afresh: bool) -> Project:
        """The project's structure, checked against the mapping. A trigger reuses the latest poll's, to be quick."""
        if afresh or self._checked is None or self._checked[0] != (mapping, client.token):
            project = read_project(client, mapping.project_id, with_groups=bool(mapping.groups))
            self._checked = (mapping, client.token), project
        project = self._checked[1]
        with self._log.current() as state:
            problems = list(structure_problems(mapping, project, state.design, list(state.sites.values())))
        if problems:
            raise RedcapFault(
                f"The mapping no longer fits the project or the design ({'; '.join(problems[:5])}). "
                "Correct it, and run `equipoise redcap connect` again.",
                code="redcap_mapping",
            )
        return project

    def _keep_lease(self) -> None:
        self._pulse()
        if time.monotonic() - self._renewed_at > RENEWAL_SECONDS:
            if not self._store.take_lease():
                raise Unavailable("Another node has taken over the REDCap connector.", code="busy")
            self._renewed_at = time.monotonic()
