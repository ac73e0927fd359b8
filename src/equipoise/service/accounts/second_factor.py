"""Time-based one-time passwords (RFC 6238) and recovery codes."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

import pyotp
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from msgspec import Struct
from sqlalchemy import Connection

from equipoise.errors import CannotRandomize, Conflict, Forbidden
from equipoise.service.accounts import events as ev
from equipoise.service.accounts.directory import Account, Directory
from equipoise.service.accounts.tables import credential_of, digest_of, store_credential
from equipoise.service.permissions import UNBLINDED_ROLES, Caller
from equipoise.service.store.key_file import KeyFile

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


def new_secret(keys: KeyFile) -> str:
    """A new secret, encrypted under the home folder's key, so that a copy of the database gives no codes."""
    return _cipher(keys).encrypt(pyotp.random_base32().encode()).decode()


def enrolment(keys: KeyFile, account: str, encrypted: str) -> Enrolment:
    secret = _decrypted(keys, encrypted)
    return Enrolment(secret, pyotp.TOTP(secret).provisioning_uri(account, issuer_name="Equipoise"))


def new_recovery_codes() -> list[str]:
    """Make recovery codes. Each has 80 random bits, so it is safe to store as a plain SHA-256."""
    return ["-".join(secrets.token_hex(2) for _ in range(5)) for _ in range(RECOVERY_CODES)]


def enrol(
    connection: Connection, keys: KeyFile, account: str, secret: str, code: str, recovery: list[str], now: datetime
) -> Iterator[ev.SecondFactorEnrolled]:
    if (step := _step_of(_decrypted(keys, secret), code, now)) is None:
        raise WrongCode
    event = ev.SecondFactorEnrolled(account)
    digests = " ".join(digest_of(_plain(each)) for each in recovery)
    row = {"account": account, "secret": secret, "last_step": step, "recovery_codes": digests}
    store_credential(connection, event, row)
    yield event


def spend_code(
    connection: Connection, keys: KeyFile, account: str, code: str, now: datetime
) -> Iterator[ev.RecoveryCodeUsed]:
    """Accept a code from the app, or a recovery code, which works even without the home's key. Neither works twice."""
    event = ev.RecoveryCodeUsed(account)
    if (row := credential_of(connection, event)) is None:
        raise WrongCode
    unused = row["recovery_codes"].split()
    if (digest := digest_of(_plain(code))) in unused:
        unused.remove(digest)
        store_credential(connection, event, row | {"recovery_codes": " ".join(unused)})
        yield event
        return
    step = _step_of(_decrypted(keys, row["secret"]), code, now)
    # A last step in the future was stored under a wrong clock, and must not block every code until then.
    if step is None or step <= row["last_step"] <= _step_at(now) + 1:
        raise WrongCode
    store_credential(connection, event, row | {"last_step": step})


def reset(directory: Directory, connection: Connection, caller: Caller, account: Account) -> Iterator[ev.AccountEvent]:
    """The events of a reset. One administrator asks and another completes it; the home folder's user acts alone."""
    if not account.has_second_factor:
        raise Conflict(f"{account.name} has no second factor.", code="no_second_factor")
    if caller.grants is not None:
        if account.second_factor_reset_by is None:
            yield ev.SecondFactorResetRequested(account.name)
            return
        if _could_be_one_person(directory, caller.name, account.second_factor_reset_by):
            raise Forbidden(
                f"{account.second_factor_reset_by} has asked for this reset. It must be completed from the home "
                "folder, or by an administrator who owes neither role nor password to them.",
                code="needs_second_administrator",
            )
    event = ev.SecondFactorReset(account.name)
    yield event
    store_credential(connection, event, None)


def _could_be_one_person(directory: Directory, first: str, second: str) -> bool:
    """Whether one person could be behind both administrators' accounts.

    Someone could be behind an account if they made it an administrator, or if they set its password or issued its
    token while it had no second factor. The same goes for anyone who could be behind them.
    """
    behind: defaultdict[str, set[str]] = defaultdict(set)
    enrolled: set[str] = set()
    for change in directory.changes:
        data = change.data
        if isinstance(data, ev.SecondFactorEnrolled):
            enrolled.add(data.account)
        elif isinstance(data, ev.SecondFactorReset):
            enrolled.discard(data.account)
        appointed = isinstance(data, ev.RoleGranted) and data.role == "admin"
        let_in = isinstance(data, ev.PasswordSet | ev.TokenIssued) and data.account not in enrolled
        if (appointed or let_in) and change.interface in ("api", "console"):
            behind[data.account] |= {change.by, *behind[change.by]}
    return bool({first, *behind[first]} & {second, *behind[second]})


def _cipher(keys: KeyFile) -> MultiFernet:
    """A cipher that encrypts with the home's present key, and decrypts with its earlier ones too."""
    derived = (hmac.digest(key, b"second factor", "sha256") for key in reversed(keys.keyring().keys))
    return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in derived])


def _decrypted(keys: KeyFile, secret: str) -> str:
    try:
        return _cipher(keys).decrypt(secret).decode()
    except (CannotRandomize, InvalidToken):
        message = "This server lacks the key that your second factor was stored under. Use a recovery code."
        raise Conflict(message, code="second_factor_unreadable", field="code") from None


def _step_of(secret: str, code: str, now: datetime) -> int | None:
    """The time step whose code this is. One step either way allows for a phone's clock."""
    totp, given, step = pyotp.TOTP(secret), digest_of(_plain(code)), _step_at(now)
    steps = (step + 1, step, step - 1)
    return next((each for each in steps if secrets.compare_digest(digest_of(totp.generate_otp(each)), given)), None)


def _step_at(now: datetime) -> int:
    return int(now.timestamp()) // STEP_SECONDS


def _plain(code: str) -> str:
    return "".join(filter(str.isalnum, code)).lower()
