"""Accounts through a rollback, damage, and a database that cannot be written."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import Pool, event

import equipoise
from equipoise.ledger import schema
from equipoise.ledger.copying import copy
from equipoise.ledger.envelope import EventData
from equipoise.ledger.store import Ledger
from equipoise.service.accounts import Accounts
from equipoise.service.accounts.recovery import mark_backup
from equipoise.service.permissions import Action, Grant
from equipoise.service.store import system_log
from tests.service.test_accounts import LEEDS, STATISTICIAN, cause
from tests.service.test_accounts_credentials import NEW_PASSWORD, PASSWORD, cheap_hashes, raised  # noqa: F401
from tests.trials import behind_the_guards


class NightlyNote(EventData, frozen=True):
    node: str


def staffed(home):
    """Returns the accounts, and the tokens of a doctor and a statistician."""
    accounts = Accounts(home)
    accounts.add_user(home.owner, "doctor", [LEEDS], password=PASSWORD)
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    return accounts, *(accounts.create_token(home.owner, name).token for name in ("doctor", "stats"))


def lagging_copy(home, folder):
    url = f"sqlite:///{folder / 'copy.db'}"
    schema.upgrade(url)
    with Ledger(url) as target:
        copy(home.ledger, target)
    return url


def reopened(home, url, folder=None):
    return equipoise.open_home(folder or home.path, database_url=url, clock=home.clock)


@contextmanager
def read_only(home):
    def refuse_writes(connection, *_):
        connection.execute("PRAGMA query_only = ON")

    event.listen(Pool, "checkout", refuse_writes)
    try:
        yield
    finally:
        event.remove(Pool, "checkout", refuse_writes)
        home.ledger.close()


def doctor_can_unblind(accounts, password=PASSWORD):
    doctor = accounts.sign(accounts.session(accounts.sign_in("doctor", password)), password)
    return doctor.may(Action.UNBLIND, "thompson", "leeds")


def test_changes_to_accounts_survive_a_rollback(any_home, tmp_path):
    accounts, doctor, stats = staffed(any_home)
    accounts.add_user(any_home.owner, "robot", [STATISTICIAN])
    leaked, kept = (accounts.create_token(any_home.owner, "robot") for _ in range(2))
    url = lagging_copy(any_home, tmp_path)
    accounts.disable(any_home.owner, "stats")
    accounts.revoke_token(any_home.owner, leaked.id)
    accounts.revoke(any_home.owner, "robot", STATISTICIAN)
    accounts.set_password(any_home.owner, "doctor", NEW_PASSWORD)
    new_token = accounts.create_token(any_home.owner, "doctor").token

    with reopened(any_home, url) as home:
        after = Accounts(home)
        assert after.authenticate(new_token).name == "doctor"
        assert {cause(after.authenticate, token)[0] for token in (stats, doctor, leaked.token)} == {"bad_token"}
        assert after.authenticate(kept.token).grants == ()
        assert cause(after.sign_in, "doctor", PASSWORD)[0] == "wrong_password"
        assert doctor_can_unblind(after, NEW_PASSWORD)
        assert Accounts(home).users(home.owner) == accounts.users(any_home.owner)
        assert [alert.kind for alert in raised(home)].count("accounts-restored") == 1


def test_a_running_node_sees_a_rollback_of_changes_that_another_node_made(home, tmp_path):
    accounts, _, stats = staffed(home)
    before = (home.path / "ledger.db").read_bytes()
    with reopened(home, home.ledger.url, tmp_path / "other") as other:
        Accounts(other).disable(other.owner, "stats")
    accounts.catch_up()
    home.ledger.close()
    (home.path / "ledger.db").write_bytes(before)
    assert cause(accounts.authenticate, stats)[0] == "bad_token"


def test_a_lost_change_does_not_undo_a_later_one_but_a_lost_revocation_holds(home, tmp_path):
    accounts, doctor, _ = staffed(home)
    url = lagging_copy(home, tmp_path)
    accounts.enable(home.owner, "stats")
    accounts.disable(home.owner, "doctor")
    with reopened(home, url, tmp_path / "other") as other:
        Accounts(other).disable(other.owner, "stats")
        Accounts(other).enable(other.owner, "doctor")
    with reopened(home, url) as after:
        for _ in range(2):
            assert [account.disabled for account in Accounts(after).users(after.owner)] == [True, True]
        assert cause(Accounts(after).authenticate, doctor)[0] == "bad_token"
        assert [alert.kind for alert in raised(after)].count("accounts-restored") == 1


def test_a_lagging_standby_honours_lost_changes_without_a_write(home, tmp_path):
    accounts, _, stats = staffed(home)
    url = lagging_copy(home, tmp_path)
    accounts.disable(home.owner, "stats")
    accounts.set_password(home.owner, "doctor", NEW_PASSWORD)
    with reopened(home, url) as standby, read_only(standby):
        after, head = Accounts(standby), standby.ledger.head("system")
        assert cause(after.authenticate, stats)[0] == "bad_token"
        assert cause(after.sign_in, "doctor", PASSWORD)[0] == "wrong_password"
        assert doctor_can_unblind(after, NEW_PASSWORD)
        assert standby.ledger.head("system") == head


def test_a_backup_restored_without_the_journal_allows_only_emergencies_until_it_is_confirmed(home, tmp_path):
    _, _, stats = staffed(home)
    url = lagging_copy(home, tmp_path)
    with reopened(home, url, tmp_path / "new") as restored:
        mark_backup(restored.ledger, home.owner, home.clock())
        for after in (Accounts(restored), Accounts(restored)):
            assert cause(after.authenticate(stats).require, Action.READ_UNBLINDED, "thompson")[0] == "accounts_in_doubt"
            assert doctor_can_unblind(after)
            assert "backup" in after.doubt()
        after.confirm(restored.owner, "Compared with the delegation log")
        assert after.authenticate(stats).may(Action.READ_UNBLINDED, "thompson")

        mark_backup(restored.ledger, home.owner, home.clock())
        assert after.doubt() is None


def test_another_database_in_the_same_home_gets_none_of_its_accounts(home, tmp_path):
    url = lagging_copy(home, tmp_path)
    staffed(home)
    with reopened(home, url) as other:
        Accounts(other).add_user(other.owner, "tester")
        assert [account.name for account in Accounts(other).users(other.owner)] == ["tester"]
    assert [account.name for account in Accounts(home).users(home.owner)] == ["doctor", "stats"]


@pytest.mark.parametrize(
    "damage",
    [
        "body = replace(body, 'one', 'two')",
        "body = replace(body, '{', '[')",
        "body = replace(body, 'one', CAST(x'6fff65' AS TEXT))",
        "hash = 'f' || hash",
    ],
)
def test_a_damaged_nightly_record_keeps_nobody_out(home, damage):
    with home.ledger.writing("system") as transaction:
        system_log.append(transaction, home.owner, home.clock(), NightlyNote("one"))
    _, _, stats = staffed(home)
    behind_the_guards(home.path / "ledger.db", f"UPDATE events SET {damage} WHERE stream = 'system' AND seq = 1")
    accounts = Accounts(home)
    assert doctor_can_unblind(accounts)
    assert accounts.authenticate(stats).may(Action.READ_UNBLINDED, "thompson")
    assert accounts.add_user(home.owner, "new").name == "new"


def test_a_changed_role_is_mended_from_the_journal_or_else_allows_only_emergencies(home):
    accounts, _, _ = staffed(home)
    accounts.add_user(home.owner, "boss", [Grant("coordinator", "thompson")])
    token = accounts.create_token(home.owner, "boss").token
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = replace(body, 'coordinator', 'auditor')")
    assert Accounts(home).authenticate(token).grants == (Grant("coordinator", "thompson"),)

    (home.path / "accounts.jsonl").unlink()
    for accounts in (Accounts(home), Accounts(home)):
        assert not accounts.authenticate(token).may(Action.READ_UNBLINDED, "thompson")
        assert doctor_can_unblind(accounts)
        assert accounts.doubt() == "The record of accounts is damaged at event 10."
    accounts.revoke(home.owner, "boss", Grant("auditor", "thompson"))
    accounts.confirm(home.owner, "Revoked the changed role")
    assert Accounts(home).doubt() is None
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE stream = 'system' AND seq = 5")
    assert Accounts(home).doubt() == "The record of accounts is damaged at event 5."


def test_a_journal_that_is_damaged_or_cannot_be_written_keeps_nobody_out(home):
    staffed(home)
    journal = home.path / "accounts.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"leeds", b"l\xffeds").replace(b"stats", b"stots")[:-20])
    assert doctor_can_unblind(Accounts(home))
    assert [account.name for account in Accounts(home).users(home.owner)] == ["doctor", "stats"]
    journal.unlink()
    journal.mkdir()
    assert doctor_can_unblind(accounts := Accounts(home))
    assert "cannot be written" in accounts.doubt()


def test_a_doctor_signs_in_while_nothing_can_be_written_and_it_is_logged_afterwards(home, clock):
    accounts, _, _ = staffed(home)
    earlier, left = (accounts.sign_in("doctor", PASSWORD) for _ in range(2))
    with read_only(home):
        session = accounts.sign_in("doctor", PASSWORD)
        accounts.sign_out(left)
        for _ in range(2):
            clock.advance(minutes=10)
            assert {accounts.sign(accounts.session(each), PASSWORD).signer for each in (earlier, session)} == {"doctor"}
        assert [cause(accounts.sign_in, "stats", "wrong")[0] for _ in range(6)] == ["wrong_password"] * 5 + [
            "locked_out"
        ]
        assert home.ledger.head("sign-ins").seq == 2
    accounts.catch_up()
    other = Accounts(home)
    assert (other.session(session).name, cause(other.session, left)[0]) == ("doctor", "signed_out")
    assert (len(other.sign_ins(home.owner)), other.user(home.owner, "stats").state) == (8, "locked out")


def test_a_doctor_signs_in_while_another_program_holds_the_write_lock(home):
    accounts, _, _ = staffed(home)
    with Ledger(home.ledger.url) as other, other.writing("import"):
        assert doctor_can_unblind(accounts)


def test_a_journal_that_is_older_than_the_restored_backup_does_not_vouch_for_it(home, tmp_path):
    accounts, _, stats = staffed(home)
    journal = home.path / "accounts.jsonl"
    old_copy = journal.read_bytes()
    accounts.add_user(home.owner, "nurse", [LEEDS])
    url = lagging_copy(home, tmp_path)
    accounts.disable(home.owner, "stats")
    journal.write_bytes(old_copy)
    with reopened(home, url) as restored:
        mark_backup(restored.ledger, home.owner, home.clock())
        after = Accounts(restored)
        assert cause(after.authenticate(stats).require, Action.READ_UNBLINDED, "thompson")[0] == "accounts_in_doubt"
        assert doctor_can_unblind(after)


def test_wrong_passwords_do_not_wait_behind_a_long_write_and_their_lock_out_is_logged_afterwards(home):
    accounts, _, _ = staffed(home)
    with ThreadPoolExecutor(1) as thread, home.ledger.writing("trial/other"):
        for name in ["doctor", *["stats"] * 5]:
            assert thread.submit(cause, accounts.sign_in, name, NEW_PASSWORD).result(10)[0] == "wrong_password"
        assert thread.submit(doctor_can_unblind, accounts).result(10)
    accounts.catch_up()
    assert [alert.kind for alert in raised(home)].count("lock-out") == 1
