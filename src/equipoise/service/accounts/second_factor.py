"""Time-based one-time passwords (RFC 6238) and recovery codes."""

import secrets
from collections.abc import Iterator
from datetime import datetime

import pyotp
from msgspec import Struct
from sqlalchemy import Connection

from equipoise.errors import Conflict, Forbidden
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.log import Account, Directory
from equipoise.service.accounts.tables import credential_of, store_credential
from equipoise.service.accounts.tokens import digest_of
from equipoise.service.permissions import UNBLINDED_ROLES, Caller

ROLES = (*UNBLINDED_ROLES, "admin")
"""The roles that need a second factor in the console."""
RECOVERY_CODES = 10
STEP_SECONDS = 30


class Enrolment(Struct, frozen=True):
    """An authenticator app takes the `secret` typed in, or the `uri` as a QR code."""

    secret: str
    uri: str


class WrongCode(Forbidden):
    def __init__(self) -> None:
        super().__init__("The code is wrong, or has been used. Try the next one.", code="wrong_code", field="code")


def enrolment(account: str, secret: str | None) -> Enrolment:
    """With no `secret`, a new one is made."""
    secret = secret or pyotp.random_base32()
    return Enrolment(secret, pyotp.TOTP(secret).provisioning_uri(account, issuer_name="Equipoise"))


def new_recovery_codes() -> list[str]:
    """Each has 80 random bits, so a plain SHA-256 protects it."""
    return ["-".join(secrets.token_hex(2) for _ in range(5)) for _ in range(RECOVERY_CODES)]


def enrol(
    connection: Connection, account: str, secret: str, code: str, recovery_codes: list[str], now: datetime
) -> Iterator[ev.SecondFactorEnrolled]:
    if (step := _step_of(secret, code, now)) is None:
        raise WrongCode
    event, digests = ev.SecondFactorEnrolled(account), " ".join(digest_of(_plain(each)) for each in recovery_codes)
    row = {"account": account, "secret": secret, "last_step": step, "recovery_codes": digests}
    store_credential(connection, event, row)
    yield event


def spend_code(connection: Connection, account: str, code: str, now: datetime) -> Iterator[ev.RecoveryCodeUsed]:
    """Accept a code from the app or a recovery code. Neither works twice."""
    event = ev.RecoveryCodeUsed(account)
    if (row := credential_of(connection, event)) is None:
        raise WrongCode
    unused, step = row["recovery_codes"].split(), _step_of(row["secret"], code, now)
    # A last step in the future was stored under a wrong clock, and must not block every code until then.
    if step is not None and not step <= row["last_step"] <= _step_at(now) + 1:
        store_credential(connection, event, row | {"last_step": step})
    elif (digest := digest_of(_plain(code))) in unused:
        unused.remove(digest)
        store_credential(connection, event, row | {"recovery_codes": " ".join(unused)})
        yield event
    else:
        raise WrongCode


def reset(directory: Directory, connection: Connection, caller: Caller, account: Account) -> Iterator[ev.AccountEvent]:
    """One administrator asks for a reset and another completes it. The home folder resets at once."""
    if not account.has_second_factor:
        raise Conflict(f"{account.name} has no second factor.", code="no_second_factor")
    if caller.grants is not None:
        if account.second_factor_reset_by is None:
            yield ev.SecondFactorResetRequested(account.name)
            return
        if _appointed_by(directory, caller.name) & _appointed_by(directory, account.second_factor_reset_by):
            raise Forbidden(
                f"{account.second_factor_reset_by} has asked for this reset. It must be completed from the home "
                "folder, or by another administrator who was appointed independently of them.",
                code="needs_second_administrator",
            )
    yield (event := ev.SecondFactorReset(account.name))
    store_credential(connection, event, None)


def _appointed_by(directory: Directory, admin: str) -> set[str]:
    """The administrator, whoever gave them the role, and so on back to the home folder.

    Two administrators who share any of these could be one person with two accounts.
    """
    found = {admin}
    for change in reversed(directory.changes):
        appointed = isinstance(change.data, ev.RoleGranted) and change.data.role == "admin"
        if appointed and change.data.account in found and change.interface in ("api", "console"):
            found.add(change.by)
    return found


def _step_of(secret: str, code: str, now: datetime) -> int | None:
    """The time step whose code this is. One step either way allows for a phone's clock."""
    totp, given, step = pyotp.TOTP(secret), digest_of(_plain(code)), _step_at(now)
    steps = (step + 1, step, step - 1)
    return next((each for each in steps if secrets.compare_digest(digest_of(totp.generate_otp(each)), given)), None)


def _step_at(now: datetime) -> int:
    return int(now.timestamp()) // STEP_SECONDS


def _plain(code: str) -> str:
    return "".join(filter(str.isalnum, code)).lower()
