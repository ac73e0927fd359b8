"""Giving roles to accounts and taking them away, and listing who holds them."""

from contextlib import suppress
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from equipoise.audit.reads import access_stream, readers
from equipoise.errors import Conflict
from equipoise.ledger.store import Ledger
from equipoise.service.accounts import events as ev
from equipoise.service.accounts import roles
from equipoise.service.accounts.directory import Account, Directory
from equipoise.service.accounts.guards import (
    require_admin_of_another,
)
from equipoise.service.accounts.roles import Contact
from equipoise.service.accounts.store import Events
from equipoise.service.accounts.users import UserManagement
from equipoise.service.permissions import BLINDED_ROLES, UNBLINDED_ROLES, Action, Caller, Grant
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial import events as trial_events
from equipoise.trial.state.projection import stream_of
from equipoise.trial.text import clean_reason, folded

UNBLINDING_WRITES = ("KitsAdded", "KitsRelisted", "DrawsUploaded", "VerdictDecided", "imported", "manual")
"""The types of event, and the sources of assignment, whose author must have seen arms or results."""


class RoleManagement(UserManagement):
    def grant(
        self, caller: Caller, name: str, grant: Grant, *, reason: str | None = None, before_start: bool = False
    ) -> Account:
        """Add a role or sites, or change their end date.

        A blinded role for someone who has read the trial's unblinded data needs a `reason` and a signature.
        """
        require_admin_of_another(caller, name, "change their own roles")
        checked = self._checked_grant(caller, grant, before_start=before_start)
        blinded_in = checked.trial if checked.role in BLINDED_ROLES else None
        has_read = blinded_in is not None and self._has_seen_unblinded_data(name, blinded_in)
        reason = clean_reason(reason) if reason else None

        def command(directory: Directory, _: Connection, now: datetime) -> Events:
            for event in roles.granting(directory.known(name), [checked], now, reason):
                if has_read and not reason:
                    message = f"{name} has read unblinded data of {blinded_in}. A blinded role needs a signed reason."
                    raise Conflict(message, code="has_read_unblinded", field="reason")
                yield event

        signed_as = Action.GRANT_AFTER_UNBLINDING if has_read and reason else None
        return self._change(caller, name, command, lambda account: all(roles.places_held(account, checked)), signed_as)

    def revoke(self, caller: Caller, name: str, grant: Grant) -> Account:
        """Take a role away at the given sites, or with none given, everywhere."""
        require_admin_of_another(caller, name, "change their own roles")
        return self._change(
            caller,
            name,
            lambda directory, *_: [roles.revoking(directory.known(name), grant)],
            lambda account: not any(roles.places_held(account, grant)),
        )

    def contacts(self, caller: Caller, trial: str) -> list[Contact]:
        """Whom a trial's staff can ask for help: its coordinators and statisticians, and the administrators."""
        caller.require(Action.SEE_TRIAL, trial)
        with self._store.current() as directory:
            return roles.contacts(directory.accounts.values(), trial, self._home.clock())

    def trials_and_sites(self, caller: Caller) -> dict[str, list[str]]:
        """Each trial with its sites, for an administrator who gives roles."""
        caller.require(Action.ADMINISTER, None)
        return {trial: list(self._home.trial(trial).overview().sites) for trial in self._home.trial_ids()}

    def mixed_roles(self) -> list[tuple[str, str]]:
        """The (account, trial) pairs in which an enabled account has both a blinded and an unblinded role."""
        enabled = (account for account in self.users(SYSTEM) if not account.disabled)
        now = self._home.clock()
        return [(account.name, trial) for account in enabled for trial in roles.mixed_trials(account.grants_at(now))]

    def _has_seen_unblinded_data(self, name: str, trial: str) -> bool:
        """Whether the account has read the trial's unblinded data, or has supplied some, such as a list of kits."""
        with self._store.current() as directory:
            name = directory.known(name).name
            given = (each.data for each in directory.changes if isinstance(each.data, ev.RoleGranted))
            roles_held = {each.role for each in given if (each.account, each.trial) == (name, trial)}
        ledger = self._home.ledger
        if folded(name) in map(folded, readers(ledger.read(access_stream(trial)))):
            return True
        return not roles_held.isdisjoint(UNBLINDED_ROLES) and _has_written_unblinded_data(ledger, trial, name)


def _has_written_unblinded_data(ledger: Ledger, trial: str, account: str) -> bool:
    for _, body, _ in ledger.read(stream_of(trial)):
        if account in body and any(f'"{kind}"' in body for kind in UNBLINDING_WRITES):  # avoids decoding most events
            with suppress(msgspec.DecodeError):
                event = trial_events.decode(body)
                kind = getattr(event.data, "source", type(event.data).__name__)
                if event.actor.name == account and kind in UNBLINDING_WRITES:
                    return True
    return False
