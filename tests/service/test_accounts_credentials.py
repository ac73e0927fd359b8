from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from argon2 import PasswordHasher
from sqlalchemy import select

from equipoise.errors import Forbidden, Refused, Unauthenticated
from equipoise.ledger.chain import broken_links
from equipoise.service.accounts import Accounts, passwords
from equipoise.service.accounts.attempts import Throttled
from equipoise.service.alerts import Alert, alerts

PASSWORD, NEW_PASSWORD = "correct horse battery", "staple of the café"
REAL_HASHER = passwords.hasher


class CountingHasher(PasswordHasher):
    work = 0

    def hash(self, password):
        self.work += 1
        return super().hash(password)

    def verify(self, hashed, password):
        self.work += 1
        return super().verify(hashed, password)


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    monkeypatch.setattr(passwords, "hasher", CountingHasher(1, 8, 1))


def with_nurse(home):
    accounts = Accounts(home)
    accounts.add_user(home.owner, "nurse", password=PASSWORD)
    return accounts


def raised(home):
    with home.ledger.connected() as connection:
        return [msgspec.json.decode(body, type=Alert) for body in connection.scalars(select(alerts.c.body))]


def refusal(action, *arguments):
    with pytest.raises(Refused) as caught:
        action(*arguments)
    return caught.value


def test_the_database_holds_an_argon2id_hash_and_no_secret(home, monkeypatch):
    monkeypatch.setattr(passwords, "hasher", REAL_HASHER)
    accounts = with_nurse(home)
    secrets = [PASSWORD, accounts.create_token(home.owner, "nurse").token[-40:], accounts.sign_in("nurse", PASSWORD)]
    refusal(accounts.sign_in, PASSWORD, "typed in the wrong field")
    stored = (home.path / "ledger.db").read_bytes()
    assert b"$argon2id$v=19$m=65536,t=3" in stored
    assert not [secret for secret in secrets if secret.encode() in stored]
    assert "argon2" not in str(list(home.ledger.read("system")))


def test_a_token_lasts_ninety_days(home, clock):
    accounts = with_nurse(home)
    token = accounts.create_token(home.owner, "nurse").token
    clock.advance(days=90, seconds=-1)
    assert accounts.authenticate(token).name == "nurse"
    assert type(refusal(accounts.authenticate, token[:-1])) is Unauthenticated
    clock.advance(seconds=1)
    assert type(refusal(accounts.authenticate, token)) is Unauthenticated


def test_a_token_alone_cannot_get_another(home):
    accounts = with_nurse(home)
    nurse = accounts.authenticate(accounts.create_token(home.owner, "nurse").token)
    assert type(refusal(accounts.create_token, nurse, "nurse")) is Forbidden
    assert accounts.create_token(accounts.sign(nurse, PASSWORD), "nurse").account == "nurse"


def test_an_account_without_a_password_cannot_sign_or_sign_in(home):
    accounts = Accounts(home)
    accounts.add_user(home.owner, "robot")
    robot = accounts.authenticate(accounts.create_token(home.owner, "robot").token)
    assert "cannot sign" in refusal(accounts.sign, robot, "").message
    assert type(refusal(accounts.sign_in, "robot", "")) is Unauthenticated


@pytest.mark.parametrize("password", ["too short", "aaaaaaaaaaaaaaab", "The-Long-Name", "x" * 1025])
def test_a_weak_password_is_refused_without_being_repeated(home, password):
    with pytest.raises(Refused) as caught:
        Accounts(home).add_user(home.owner, "the-long-name", password=password)
    assert password not in str(caught.value)


def test_five_wrong_passwords_on_any_nodes_lock_the_name_for_a_quarter_of_an_hour(any_home, clock):
    nodes = [with_nurse(any_home), Accounts(any_home)]
    for attempt in range(5):
        assert type(refusal(nodes[attempt % 2].sign_in, "Nurse", "wrong")) is Unauthenticated
    clock.advance(minutes=15, seconds=-1)
    assert type(refusal(nodes[1].sign_in, "nurse", PASSWORD)) is Throttled
    assert [account.state for account in nodes[0].users(any_home.owner)] == ["locked out"]
    clock.advance(seconds=1)
    assert nodes[0].user(any_home.owner, "nurse").state == "active"
    assert nodes[0].session(nodes[1].sign_in("nurse", PASSWORD)).name == "nurse"
    assert type(nodes[0].history(any_home.owner)[-1].data).__name__ == "LockedOut"
    assert [alert.kind for alert in raised(any_home)] == ["lock-out"]


def test_guesses_that_arrive_together_get_five_tries_in_all(any_home):
    accounts = with_nurse(any_home)
    with ThreadPoolExecutor(8) as pool:
        refusals = list(pool.map(lambda n: type(refusal(accounts.sign_in, "nurse", f"guess {n}")), range(16)))
    assert (refusals.count(Unauthenticated), refusals.count(Throttled)) == (5, 11)


def test_an_unknown_name_costs_the_same_work_and_gets_the_same_answers(home):
    accounts, seen = with_nurse(home), {}
    for name in ("nurse", "nobody"):
        passwords.hasher.work = 0
        seen[name] = [refusal(accounts.sign_in, name, "wrong").message for _ in range(6)], passwords.hasher.work
    assert seen["nurse"] == seen["nobody"]
    assert seen["nobody"][1] == 5


def test_signatures_are_throttled_but_not_by_a_stranger_at_the_sign_in_page(home):
    accounts = with_nurse(home)
    nurse = accounts.session(accounts.sign_in("nurse", PASSWORD))
    for _ in range(6):
        refusal(accounts.sign_in, "nurse", "wrong")
    assert accounts.sign(nurse, PASSWORD).signer == "nurse"
    assert [type(refusal(accounts.sign, nurse, "wrong")) for _ in range(6)] == [Forbidden] * 5 + [Throttled]
    assert type(refusal(accounts.change_password, nurse, PASSWORD, NEW_PASSWORD)) is Throttled
    accounts.enable(home.owner, "nurse")
    assert accounts.sign(nurse, PASSWORD).signer == "nurse"


def test_a_session_ends_when_idle_when_old_and_at_sign_out(any_home, clock):
    accounts = with_nurse(any_home)
    idle, busy, left = (accounts.sign_in("nurse", PASSWORD) for _ in range(3))
    accounts.sign_out(left)
    refusal(accounts.session, left)
    for step in range(1, 52):
        clock.advance(minutes=14)
        assert accounts.session(busy).interface == "console"
        if step == 2:
            refusal(accounts.session, idle)
    clock.advance(minutes=6)
    assert type(refusal(accounts.session, busy)) is Unauthenticated


def test_a_change_of_password_ends_sessions(home):
    accounts = with_nurse(home)
    session = accounts.sign_in("nurse", PASSWORD)
    accounts.change_password(accounts.session(session), PASSWORD, NEW_PASSWORD)
    refusal(accounts.session, session)
    refusal(accounts.sign_in, "nurse", PASSWORD)
    assert accounts.sign_in("nurse", "staple of the cafe\N{COMBINING ACUTE ACCENT}")


def test_enabling_an_account_does_not_bring_back_its_tokens_or_sessions(home):
    accounts = with_nurse(home)
    session, token = accounts.sign_in("nurse", PASSWORD), accounts.create_token(home.owner, "nurse").token
    accounts.disable(home.owner, "nurse")
    refusal(accounts.sign_in, "nurse", PASSWORD)
    refusal(accounts.create_token, home.owner, "nurse")
    accounts.enable(home.owner, "nurse")
    refusal(accounts.session, session)
    refusal(accounts.authenticate, token)
    assert accounts.sign_in("nurse", PASSWORD)


def test_a_change_of_password_ends_tokens_unless_their_owner_keeps_them(home):
    accounts = with_nurse(home)
    token = accounts.create_token(home.owner, "nurse").token
    accounts.change_password(accounts.authenticate(token), PASSWORD, NEW_PASSWORD, keep_tokens=True)
    accounts.change_password(accounts.authenticate(token), NEW_PASSWORD, PASSWORD)
    assert refusal(accounts.authenticate, token).code == "bad_token"


def test_sign_ins_and_failed_attempts_are_logged_by_account_in_a_chain(any_home):
    accounts = with_nurse(any_home)
    refusal(accounts.sign_in, "NURSE", "wrong")
    refusal(accounts.sign_in, PASSWORD, "typed in the wrong field")
    nurse = accounts.session(accounts.sign_in("nurse", PASSWORD))
    refusal(accounts.sign, nurse, "wrong")
    accounts.sign(nurse, PASSWORD)
    accounts.by_password("nurse", PASSWORD)
    assert [(type(c.data).__name__, c.data.purpose, c.interface) for c in accounts.sign_ins(nurse, "nurse")] == [
        ("SignedIn", "sign-in", "api"),
        ("AttemptFailed", "signature", "console"),
        ("SignedIn", "sign-in", "console"),
        ("AttemptFailed", "sign-in", "console"),
    ]
    records = list(any_home.ledger.read("sign-ins"))
    assert (len(records), list(broken_links("sign-ins", records))) == (4, [])
    assert type(refusal(accounts.sign_ins, nurse)) is Forbidden
