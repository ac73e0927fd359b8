"""The rules for roles: checking a grant, the events that give or revoke one, and roles that may not be combined."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from equipoise.errors import Conflict, NotFound, Refused
from equipoise.service.accounts.directory import Account
from equipoise.service.accounts.events import RoleGranted, RoleRevoked
from equipoise.service.home import Home
from equipoise.service.permissions import BLINDED_ROLES, ROLES, SITE_ROLES, UNBLINDED_ROLES, Grant, Role
from equipoise.trial.text import clean_name, folded

CONTACT_ROLES: tuple[Role, ...] = ("coordinator", "statistician", "admin")


class Contact(Struct, frozen=True):
    role: Role
    name: str
    contact: str | None


def checked_grant(home: Home, grant: Grant, *, before_start: bool) -> Grant:
    """The grant with its trial and sites spelled as the trial spells them. Both must exist, unless `before_start`."""
    role = grant.role
    if role not in ROLES:
        raise Refused(
            f"Unknown role {role!r:.70}; the roles are: {', '.join(ROLES)}.", code="unknown_role", field="role"
        )
    if role in SITE_ROLES and not grant.sites:
        raise Refused(f"The role {role} needs at least one site.", code="required", field="sites")
    if role not in SITE_ROLES and grant.sites:
        raise Refused(f"The role {role} cannot be limited to sites.", field="sites")
    if not grant.holds(home.clock()):
        raise Refused(f"The end date {grant.until} has passed.", field="until")
    if role == "admin":
        if grant.trial:
            raise Refused(
                "An administrator manages the accounts of every trial, so the role takes none.", field="trial"
            )
        return Grant(role, until=grant.until)
    if not grant.trial:
        raise Refused(f"The role {role} needs a trial.", code="required", field="trial")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", grant.trial):
        raise Refused(f"{grant.trial!r:.70} cannot be a trial's id.", field="trial")
    sites = [clean_name("site", site, "sites") for site in grant.sites]
    trial = next((known for known in home.trial_ids() if known.lower() == grant.trial.lower()), None)
    if trial and sites:
        sites = list(_known_sites(home, trial, sites))
    if trial is None and not before_start:
        raise Refused(
            f"No trial {grant.trial} has started. Correct the id, or say that the role is given before the start.",
            code="unknown_trial",
            field="trial",
        )
    return Grant(role, trial or grant.trial, tuple(sites), grant.until)


def granting(account: Account, grants: Iterable[Grant], now: datetime, reason: str | None) -> Iterator[RoleGranted]:
    """The events that give the account whichever of these roles and sites it lacks, or holds with another end date."""
    grants = list(dict.fromkeys(grants))
    for trial in mixed_trials([*account.grants_at(now), *grants]):
        if any(grant.trial == trial for grant in grants):
            raise Conflict(
                f"{account.name} cannot hold both a blinded and an unblinded role in {trial}. Revoke one first.",
                code="mixed_roles",
                field="role",
            )
    for grant in grants:
        ends = account.end_dates(grant.role, grant.trial)
        spelled = {folded(site): site for site in (*grant.sites, *ends)}
        sites = dict.fromkeys(spelled[folded(site)] for site in grant.sites) or [""]
        if new := [site for site in sites if site not in ends or ends[site] != grant.until]:
            yield RoleGranted(account.name, grant.role, grant.trial, tuple(filter(None, new)), grant.until, reason)


def revoking(account: Account, grant: Grant) -> RoleRevoked:
    """The event that takes a role away. A role that is not held is refused, so that a typing mistake is noticed."""
    trial = None if grant.role == "admin" else grant.trial
    held = account.sites(grant.role, trial)
    if held is None:
        where = ""
        if grant.role != "admin":
            where = f" in {trial!r:.70}" if trial else " without a trial"
        raise NotFound(f"{account.name} does not have the role {grant.role}{where}.", code="not_held", field="role")
    spelled = {folded(site): site for site in held}
    for site in grant.sites:
        if folded(site) not in spelled:
            message = f"{account.name} does not have the role {grant.role} at {site!r:.70}."
            raise NotFound(message, code="not_held", field="sites")
    return RoleRevoked(account.name, grant.role, trial, tuple(spelled[folded(site)] for site in grant.sites) or held)


def places_held(account: Account, grant: Grant) -> list[bool]:
    """For each of the grant's sites, or once if it names none: whether the account has the role there."""
    held = account.sites(grant.role, None if grant.role == "admin" else grant.trial)
    return [folded(site) in map(folded, held or ()) for site in grant.sites] or [held is not None]


def mixed_trials(grants: Iterable[Grant]) -> list[str]:
    """The trials in which these grants hold both a blinded and an unblinded role."""
    held = {(grant.trial, grant.role) for grant in grants}
    blinded = {trial for trial, role in held if role in BLINDED_ROLES}
    return sorted({trial for trial, role in held if trial and trial in blinded and role in UNBLINDED_ROLES})


def contacts(accounts: Iterable[Account], trial: str, now: datetime) -> list[Contact]:
    """The holders of the CONTACT_ROLES. Disabled accounts are left out, and so are programs, which have no password."""
    people = [account for account in accounts if account.has_password and not account.disabled]
    return [
        Contact(role, account.full_name or account.name, account.contact)
        for role in CONTACT_ROLES
        for account in people
        if any(grant.role == role and grant.trial in (trial, None) for grant in account.grants_at(now))
    ]


def _known_sites(home: Home, trial: str, given: list[str]) -> Iterator[str]:
    with home.log(trial).current() as state:
        found = {site: state.sites.find(site) for site in given}
    for site, known in found.items():
        if known is None:
            message = f"The trial {trial} has no site {site!r}. Give each separately, or have a coordinator add it."
            raise Refused(message, code="unknown_site", field="sites")
        yield known
