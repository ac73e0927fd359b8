"""Who may do what, which actions are signed, and which show unblinded data.

`RULES` is the only such table. The CLI, the API and the console read it through `Action` and `Caller`.
The audit holds a trial's events to the same meanings, which are in `trial.signatures`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import StrEnum
from hashlib import sha256
from typing import Literal, NamedTuple, get_args

from equipoise.errors import Forbidden
from equipoise.ledger.envelope import Actor, Signature
from equipoise.trial.signatures import Meaning

Role = Literal[
    "site", "pharmacist", "coordinator", "statistician", "committee", "auditor", "safety", "connector", "admin"
]
ROLES: tuple[Role, ...] = tuple(role for role in get_args(Role) if role != "connector")
"""The roles that an account can be given. Only the REDCap connector has the role `connector`."""
SITE_ROLES: tuple[Role, ...] = ("site", "pharmacist")
BLINDED_ROLES: tuple[Role, ...] = ("site", "coordinator", "connector")
UNBLINDED_ROLES: tuple[Role, ...] = ("pharmacist", "statistician", "committee", "auditor", "safety")
"""`admin` is in neither list, because it is not a role in any trial."""


class Action(StrEnum):
    """Each value completes the sentence "You may not ..."."""

    SEE_TRIAL = "see this trial"
    SEE_PARTICIPANTS = "see these participants"
    RANDOMIZE = "randomize here"
    ENTER_OUTCOMES = "enter outcomes here"
    AMEND_RECORD = "amend a participant's record"
    UNBLIND = "unblind a participant here"
    UNBLIND_FOR_SAFETY = "unblind a participant for a safety report"
    LIST_ARMS = "list this site's arms"
    DISPENSE = "see or manage kits and arms here"
    REPLACE_KIT = "replace a kit here"
    OVERSEE = "see this trial's progress"
    READ_ALERTS = "read these alerts"
    MANAGE_SITES = "manage sites"
    UPLOAD_OUTCOMES = "upload outcomes"
    CONNECT = "connect this trial to REDCap"
    ENTER_MANUAL = "enter an assignment that was made by hand"
    PAUSE = "pause or resume this trial"
    LIFT_HALT = "resume this trial after a halt"
    CORRECT_CLOCK = "correct the times of events"
    START = "start this trial"
    AMEND = "amend this trial"
    STEER = "take looks or upload history or draws"
    ENACT_VERDICT = "upload draws that enact a verdict"
    END_RECRUITMENT = "end recruitment"
    RESTART = "restart recruitment"
    CLOSE = "close this trial"
    REOPEN = "reopen this trial"
    DECIDE = "decide a verdict"
    READ_UNBLINDED = "see unblinded data"
    EXPORT = "export this trial"
    ADMINISTER = "manage accounts"
    GRANT_AFTER_UNBLINDING = "give a blinded role to someone who has read unblinded data"
    OPERATE = "manage keys and backups, except from the home folder"

    @property
    def roles(self) -> tuple[Role, ...]:
        return RULES[self].roles

    @property
    def meaning(self) -> str | None:
        """What a signature of this action means, or None if the action is not signed."""
        meaning = RULES[self].meaning
        return meaning and str(meaning)

    @property
    def unblinded(self) -> bool:
        """Whether its pages carry the unblinded banner, and its requests stay out of the logs and the metrics."""
        return self is Action.LIST_ARMS or (bool(self.roles) and set(self.roles) <= set(UNBLINDED_ROLES))


class Rule(NamedTuple):
    """The roles that may take an action, and the meaning of its signature if it needs one."""

    roles: tuple[Role, ...]
    meaning: str | None = None


_OVERSEERS: tuple[Role, ...] = ("coordinator", "statistician", "committee", "auditor")

RULES: dict[Action, Rule] = {
    Action.SEE_TRIAL: Rule(BLINDED_ROLES + UNBLINDED_ROLES),
    Action.SEE_PARTICIPANTS: Rule(("site", "connector", "safety", *_OVERSEERS)),
    Action.RANDOMIZE: Rule(("site", "connector")),
    Action.ENTER_OUTCOMES: Rule(("site", "coordinator", "connector")),
    Action.AMEND_RECORD: Rule(("site", "coordinator")),
    Action.UNBLIND: Rule(("site",), Meaning.UNBLIND),
    Action.UNBLIND_FOR_SAFETY: Rule(("safety",), "I unblind this participant for a safety report"),
    Action.LIST_ARMS: Rule(("site", "pharmacist", "statistician")),
    Action.DISPENSE: Rule(("pharmacist", "statistician")),
    Action.REPLACE_KIT: Rule(("site", "pharmacist")),
    Action.OVERSEE: Rule(_OVERSEERS),
    Action.READ_ALERTS: Rule(("pharmacist", *_OVERSEERS, "admin")),
    Action.MANAGE_SITES: Rule(("coordinator", "statistician")),
    Action.UPLOAD_OUTCOMES: Rule(("coordinator", "statistician")),
    Action.CONNECT: Rule(("statistician",), Meaning.CONNECT),
    Action.ENTER_MANUAL: Rule(("pharmacist", "statistician")),
    Action.PAUSE: Rule(("coordinator", "statistician")),
    Action.LIFT_HALT: Rule(("statistician",), Meaning.LIFT_HALT),
    Action.CORRECT_CLOCK: Rule(("statistician",), Meaning.CORRECT_CLOCK),
    Action.START: Rule(("statistician",), Meaning.START),
    Action.AMEND: Rule(("statistician",), Meaning.AMEND),
    Action.STEER: Rule(("statistician",)),
    Action.ENACT_VERDICT: Rule(("statistician",), Meaning.ENACT_VERDICT),
    Action.END_RECRUITMENT: Rule(("statistician",), Meaning.END_RECRUITMENT),
    Action.RESTART: Rule(("statistician",), Meaning.RESTART),
    Action.CLOSE: Rule(("statistician",), Meaning.CLOSE),
    Action.REOPEN: Rule(("statistician",), Meaning.REOPEN),
    Action.DECIDE: Rule(("committee",), Meaning.DECIDE),
    Action.READ_UNBLINDED: Rule(("statistician", "committee", "auditor")),
    Action.EXPORT: Rule(("statistician", "auditor")),
    Action.ADMINISTER: Rule(("admin",)),
    Action.GRANT_AFTER_UNBLINDING: Rule(("admin",), "I give a blinded role to someone who has read unblinded data"),
    Action.OPERATE: Rule((), Meaning.OPERATE),
}

EMERGENCY_ACTIONS = (Action.SEE_TRIAL, Action.SEE_PARTICIPANTS, Action.UNBLIND)
"""What a doctor needs in order to find a participant and unblind them."""


@dataclass(frozen=True)
class Grant:
    """A role in one trial (none for `admin`). The roles in SITE_ROLES hold at their `sites` only.

    `until` is the last day, in UTC, on which the role holds.
    """

    role: Role
    trial: str | None = None
    sites: tuple[str, ...] = ()
    until: date | None = None

    def holds(self, now: datetime) -> bool:
        return self.until is None or now.date() <= self.until


@dataclass(frozen=True)
class Caller:
    """Who is acting. `grants` is None for whoever can read the home folder, who may do anything."""

    name: str
    interface: str
    grants: tuple[Grant, ...] | None
    signer: str | None = None
    """The name to sign with. It is set once the caller has given their password again for this request."""
    request: tuple[str, str] | None = None
    """An idempotency key, and a digest of what is asked under it."""
    has_full_name: bool = True
    second_factor_due: Literal["enrol", "code"] | None = None
    """What this console session must still do. Until then, `grants` lacks the roles that need a second factor."""
    emergency_only: bool = False
    """Set while the record of accounts is in doubt. Only EMERGENCY_ACTIONS are then allowed."""

    def signing(self, signer: str) -> "Caller":
        return replace(self, signer=signer)

    def keyed(self, key: str, asked: bytes) -> "Caller":
        """The caller with an idempotency key. A write under a key that they have used gets its first answer again."""
        return replace(self, request=(key, sha256(asked).hexdigest()))

    def sites(self, action: Action, trial: str | None) -> Collection[str] | None:
        """The casefolded names of the sites where the caller may do this, or None if they may do it at every site."""
        if self.grants is None:
            return None
        if self.emergency_only and action not in EMERGENCY_ACTIONS:
            return ()
        fitting = [grant for grant in self.grants if grant.trial == trial and grant.role in action.roles]
        if any(grant.role not in SITE_ROLES for grant in fitting):
            return None
        return {site.casefold() for grant in fitting for site in grant.sites}

    def may(self, action: Action, trial: str | None, site: str | None = None) -> bool:
        """Whether the caller may do this at the given site or, with none given, at any site."""
        sites = self.sites(action, trial)
        if sites is None:
            return True
        return bool(sites) if site is None else site.strip().casefold() in sites

    def require(self, action: Action, trial: str | None, site: str | None = None) -> None:
        if self.may(action, trial, site):
            return
        if self.emergency_only:
            raise Forbidden(
                "The record of accounts was damaged or restored, so only emergency unblinding is possible. "
                "Whoever runs the server must check the accounts and run `equipoise user confirm`.",
                code="accounts_in_doubt",
            )
        if self.second_factor_due:
            raise Forbidden(f"You may not {action} until you give your second factor.", code="second_factor_due")
        raise Forbidden(f"You may not {action}.", field="site" if self.may(action, trial) else None)

    def actor(self, action: Action | None, now: datetime) -> Actor:
        """The caller as an event records them, with a signature if the action needs one."""
        if action is None or action.meaning is None:
            return Actor(self.name, self.interface)
        if self.signer is None:
            raise unsigned()
        if not self.has_full_name and action not in EMERGENCY_ACTIONS:
            raise Forbidden("A signature needs your full name. Add it to your account first.", code="no_full_name")
        return Actor(self.name, self.interface, Signature(self.signer, now, action.meaning))


def unsigned() -> Forbidden:
    return Forbidden("This must be signed: give your password again.", code="unsigned", field="password")


def connector_caller(trial: str) -> Caller:
    """The REDCap connector's blinded account. Nobody can sign in as it, because account names have no spaces."""
    return Caller("REDCap connector", "redcap", (Grant("connector", trial),))
