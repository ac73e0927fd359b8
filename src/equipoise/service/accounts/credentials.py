"""Authentication: finding the `Caller` that a token, a password or a console session stands for."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import select

from equipoise.errors import Conflict, Forbidden, Unauthenticated
from equipoise.service.accounts import passwords, second_factor, sessions
from equipoise.service.accounts.attempts import Attempts
from equipoise.service.accounts.directory import Account, Directory
from equipoise.service.accounts.journal import Journal
from equipoise.service.accounts.second_factor import Enrolment, WrongCode
from equipoise.service.accounts.sessions import Session, Sessions
from equipoise.service.accounts.store import AccountStore
from equipoise.service.accounts.tables import digest_of, tokens
from equipoise.service.home import Home
from equipoise.service.permissions import Caller


class Credentials:
    """Checks tokens, passwords, sessions and signatures. It can do so even while the database cannot be written."""

    def __init__(self, home: Home, idle: timedelta = sessions.IDLE) -> None:
        """A console session ends once it has not been used for `idle`."""
        self.idle = idle
        self._home = home
        self._store = AccountStore(home.ledger, home.clock, Journal(home.path / "accounts.jsonl"))
        self._attempts = Attempts(self._store)
        self._sessions = Sessions(home.ledger, home.clock, idle)
        self._token_ids: dict[str, str] = {}

    def authenticate(self, token: str) -> Caller:
        """The token's account, with the roles that it holds at this moment."""
        if token_id := self._token_id(digest_of(token)):
            with self._store.current() as directory:
                found = directory.tokens.get(token_id)
                if found and not found.revoked and self._home.clock() < found.expires_at:
                    account = directory.known(found.account)
                    if not account.disabled:
                        return self._caller(directory, account, "api")
        raise Unauthenticated("The token is unknown, expired or revoked.", code="bad_token")

    def require_sound(self) -> None:
        """Refuse unless callers can be authenticated, which needs a database that can be read."""
        self._store.catch_up()

    def catch_up(self) -> None:
        """Copy other nodes' changes to the journal, and store the sign-ins that had to wait. Call it regularly."""
        self._store.catch_up()
        self._attempts.flush()
        self._sessions.flush()

    def sign_in(self, name: str, password: str) -> str:
        """Start a console session, and return its secret."""
        account, epoch = self._signed_in(name, password, "console")
        return self._sessions.start(account.name, epoch)

    def session(self, secret: str) -> Caller:
        """The caller whose console session this is. Each use restarts the idle time-out."""
        return self._session(secret)[2]

    def sign_out(self, secret: str) -> None:
        self._sessions.end(secret)

    def sign(self, caller: Caller, password: str) -> Caller:
        """Check the caller's password again, and return a caller who can sign for this one request."""
        return _signing(caller, self._confirmed(caller, password))

    def by_password(self, name: str, password: str, code: str | None = None) -> Caller:
        """Authenticate one request from someone who has no token yet. They can sign, unless the password is temporary.

        Without its `code`, an account that has a second factor lacks the roles that need one, as in the console.
        """
        account, _ = self._signed_in(name, password, "api")
        if account.has_second_factor and code:
            self._spend_code(account.name, "api", code)
        with self._store.current() as directory:
            caller = self._caller(directory, account, "api")
        if account.has_second_factor and not code:
            caller = _before_second_factor(caller, account)
        return caller if account.must_change_password else _signing(caller, account)

    def begin_enrolment(self, secret: str) -> Enrolment:
        """The secret for the user to give to their authenticator app. It stays the same until they enrol."""
        session, account, _ = self._enrolling(secret)
        if (shown := session.enrolment) is None:
            shown = second_factor.new_secret(self._home.keys)
            self._sessions.update(session, verified=session.verified, enrolment=shown)
        return second_factor.enrolment(self._home.keys, account.name, shown)

    def enrol(self, secret: str, password: str, code: str) -> list[str]:
        """Finish enrolling with a code from the app. Returns the recovery codes, which are shown this once."""
        session, account, caller = self._enrolling(secret)
        if (shown := session.enrolment) is None:
            raise Conflict("No enrolment is under way. Start again.", code="not_enrolling")
        self.sign(caller, password)
        codes, keys = second_factor.new_recovery_codes(), self._home.keys
        self._store.write(
            caller,
            lambda _, connection, now: second_factor.enrol(connection, keys, account.name, shown, code, codes, now),
        )
        self._sessions.update(session, verified=True, enrolment=None)
        return codes

    def verify(self, secret: str, code: str) -> None:
        """Give a session its second factor: a code from the app, or a recovery code."""
        session, account, _ = self._session(secret)
        if not session.verified:
            self._spend_code(account.name, "console", code)
            self._sessions.update(session, verified=True, enrolment=None)

    def _token_id(self, digest: str) -> str | None:
        if digest not in self._token_ids:
            self._store.catch_up()  # This puts the token back if a rollback lost it.
            with self._home.ledger.connected() as connection:
                if found := connection.scalar(select(tokens.c.id).where(tokens.c.digest == digest)):
                    self._token_ids[digest] = found
        return self._token_ids.get(digest)

    def _caller(self, directory: Directory, account: Account, interface: str) -> Caller:
        return Caller(
            account.name,
            interface,
            account.grants_at(self._home.clock()),
            has_full_name=account.full_name is not None,
            emergency_only=directory.doubt is not None,
        )

    def _session(self, secret: str) -> tuple[Session, Account, Caller]:
        if session := self._sessions.use(secret):
            with self._store.current() as directory:
                if directory.epochs.get(session.account) == session.epoch:
                    account = directory.known(session.account)
                    caller = self._caller(directory, account, "console")
                    if not session.verified and _needs_second_factor(caller, account):
                        caller = _before_second_factor(caller, account)
                    return session, account, caller
        raise Unauthenticated("You are signed out. Sign in again.", code="signed_out")

    def _enrolling(self, secret: str) -> tuple[Session, Account, Caller]:
        session, account, caller = self._session(secret)
        if caller.second_factor_due == "code":
            raise Forbidden("Give your present second factor before you replace it.", code="second_factor_due")
        if not _needs_second_factor(caller, account) and not caller.second_factor_due:
            raise Conflict("None of your roles uses a second factor.", code="no_second_factor")
        return session, account, caller

    def _spend_code(self, account: str, interface: str, code: str) -> None:
        def spend() -> bool:
            try:
                return self._store.write(
                    Caller(account, interface, ()),
                    lambda _, connection, now: second_factor.spend_code(
                        connection, self._home.keys, account, code, now
                    ),
                )
            except WrongCode:
                return False

        if not self._attempts.check(account, account, interface, "second factor", spend):
            raise WrongCode

    def _signed_in(self, name: str, password: str, interface: str) -> tuple[Account, str]:
        """Check a sign-in, and return the account and its epoch."""
        # The epoch is read first, so that the session is not valid if the password is changed meanwhile.
        with self._store.current() as directory:
            account = directory.find(name)
            epoch = directory.epochs.get(account.name, "") if account else ""
        test = partial(passwords.matches, self._store, name, password)
        if not self._attempts.check(name, account.name if account else None, interface, "sign-in", test) or not account:
            raise Unauthenticated("The name or the password is wrong.", code="wrong_password")
        return account, epoch

    def _confirmed(self, caller: Caller, password: str) -> Account:
        """Check the password of a caller who is signed in already, and return their account."""
        with self._store.current() as directory:
            account = directory.known(caller.name)
        if not account.has_password:
            raise Forbidden(
                "This account has no password, so it cannot sign. Ask an administrator to set one.", code="no_password"
            )
        test = partial(passwords.matches, self._store, account.name, password)
        if not self._attempts.check(account.name, account.name, caller.interface, "signature", test):
            raise Forbidden("The password is wrong.", code="wrong_password", field="password")
        return account


def _needs_second_factor(caller: Caller, account: Account) -> bool:
    by_role = any(grant.role in second_factor.ROLES for grant in caller.grants or ())
    return account.has_second_factor or (by_role and not account.second_factor_waived)


def _before_second_factor(caller: Caller, account: Account) -> Caller:
    """The caller without the roles that need a second factor. An emergency unblinding never needs one."""
    kept = tuple(grant for grant in caller.grants or () if grant.role not in second_factor.ROLES)
    return replace(caller, grants=kept, second_factor_due="code" if account.has_second_factor else "enrol")


def _signing(caller: Caller, account: Account) -> Caller:
    if account.must_change_password:
        raise Forbidden(
            "An administrator chose this password, so it cannot sign. Change it first.",
            code="temporary_password",
            field="password",
        )
    return caller.signing(account.full_name or account.name)
