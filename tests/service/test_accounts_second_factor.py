import base64
import hmac

import pytest

from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Action, Grant
from tests.service.test_accounts import LEEDS, STATISTICIAN, caller_of, cause
from tests.service.test_accounts_credentials import NEW_PASSWORD, PASSWORD, cheap_hashes, raised  # noqa: F401


def totp(secret, seconds):
    """RFC 6238, written out so that the library is not its own reference."""
    digest = hmac.digest(base64.b32decode(secret), (int(seconds) // 30).to_bytes(8, "big"), "sha1")
    start = digest[-1] & 15
    return f"{int.from_bytes(digest[start : start + 4], 'big') % 2**31 % 10**6:06}"


def enrolled(home, grants=(STATISTICIAN,)):
    """Returns the accounts, a function that gives the app's present code, and the recovery codes."""
    accounts = Accounts(home)
    accounts.add_user(home.owner, "stats", grants, password=PASSWORD)
    session = accounts.sign_in("stats", PASSWORD)
    secret = accounts.begin_enrolment(session).secret

    def code():
        return totp(secret, home.clock().timestamp())

    return accounts, code, accounts.enrol(session, PASSWORD, code())


def test_the_reference_gives_the_rfc_s_own_value():
    assert totp(base64.b32encode(b"12345678901234567890"), 1111111109) == "081804"


@pytest.mark.parametrize("grant", [STATISTICIAN, Grant("admin"), Grant("pharmacist", "thompson", ("leeds",))])
def test_administrators_and_unblinded_roles_enrol_before_they_can_work(home, clock, grant):
    accounts = Accounts(home)
    accounts.add_user(home.owner, "new", [grant], password=PASSWORD)
    session = accounts.sign_in("new", PASSWORD)
    assert (accounts.session(session).second_factor_due, accounts.session(session).grants) == ("enrol", ())
    enrolment = accounts.begin_enrolment(session)
    assert enrolment == accounts.begin_enrolment(session) != accounts.begin_enrolment(accounts.sign_in("new", PASSWORD))
    assert cause(accounts.enrol, session, PASSWORD, "12345") == ("wrong_code", "code")
    recovery = accounts.enrol(session, PASSWORD, totp(enrolment.secret, clock().timestamp()))
    assert (accounts.session(session).second_factor_due, accounts.session(session).grants) == (None, (grant,))
    assert enrolment.secret not in str(list(home.ledger.read("system")))
    assert recovery[0].replace("-", "").encode() not in (home.path / "ledger.db").read_bytes().replace(b"-", b"")


def test_each_code_and_each_recovery_code_works_once_on_any_node(any_home, clock):
    accounts, code, recovery = enrolled(any_home)
    clock.advance(minutes=1)
    for given in (f"{code()[:3]} {code()[3:]}", recovery[3].upper()):
        first, second = (accounts.sign_in("stats", PASSWORD) for _ in range(2))
        assert cause(accounts.session(first).require, Action.READ_UNBLINDED, "thompson")[0] == "second_factor_due"
        assert cause(accounts.begin_enrolment, first)[0] == "second_factor_due"
        accounts.verify(first, given)
        assert accounts.session(first).may(Action.READ_UNBLINDED, "thompson")
        assert cause(Accounts(any_home).verify, second, given)[0] == "wrong_code"


def test_five_wrong_codes_lock_the_second_factor_and_an_administrator_cannot_lift_that(home, clock):
    accounts, code, _ = enrolled(home)
    clock.advance(minutes=1)
    for _ in range(5):
        assert cause(accounts.verify, accounts.sign_in("stats", PASSWORD), "nothing")[0] == "wrong_code"
    assert accounts.enable(home.owner, "stats").state == "locked out"
    assert cause(accounts.verify, accounts.sign_in("stats", PASSWORD), code())[0] == "locked_out"


def test_an_administrator_who_resets_a_password_cannot_act_as_its_owner(home, clock):
    accounts, code, _ = enrolled(home)
    accounts.add_user(home.owner, "admin", [Grant("admin")])
    assert accounts.set_password(caller_of(home, accounts, "admin"), "stats", NEW_PASSWORD).has_second_factor
    accounts.change_password(accounts.by_password("stats", NEW_PASSWORD), NEW_PASSWORD, PASSWORD)
    in_console = accounts.sign(accounts.session(accounts.sign_in("stats", PASSWORD)), PASSWORD)
    for impostor in (in_console, accounts.by_password("stats", PASSWORD)):
        assert not impostor.may(Action.SEE_TRIAL, "thompson")
        assert cause(accounts.create_token, impostor, "stats") == ("second_factor_due", "code")
    clock.advance(minutes=1)
    assert accounts.create_token(accounts.by_password("stats", PASSWORD, code()), "stats").account == "stats"


def test_a_reset_takes_two_independent_administrators_or_the_home_folder(home):
    accounts, _, recovery = enrolled(home)
    session = accounts.sign_in("stats", PASSWORD)
    accounts.verify(session, recovery[0])
    for name in ("first", "second"):
        accounts.add_user(home.owner, name, [Grant("admin")])
    first, second = (caller_of(home, accounts, name) for name in ("first", "second"))
    accounts.add_user(first, "made-by-first", [Grant("admin")])

    assert accounts.reset_second_factor(first, "stats").has_second_factor
    for same_person in (first, caller_of(home, accounts, "made-by-first")):
        assert cause(accounts.reset_second_factor, same_person, "stats")[0] == "needs_second_administrator"
    assert not accounts.reset_second_factor(second, "stats").has_second_factor
    assert cause(accounts.session, session)[0] == "signed_out"
    assert "The administrator second reset the second factor of stats." in [alert.message for alert in raised(home)]

    session = accounts.sign_in("stats", PASSWORD)
    accounts.enrol(session, PASSWORD, totp(accounts.begin_enrolment(session).secret, home.clock().timestamp()))
    assert not accounts.reset_second_factor(home.owner, "stats").has_second_factor


def test_a_second_factor_never_holds_up_an_emergency_unblinding(home):
    accounts, _, _ = enrolled(home, [LEEDS, Grant("admin"), Grant("committee", "other")])
    doctor = accounts.sign(accounts.session(accounts.sign_in("stats", PASSWORD)), PASSWORD)
    assert (doctor.second_factor_due, doctor.grants) == ("code", (LEEDS,))
    assert doctor.actor(Action.UNBLIND, home.clock()).signature


def test_only_the_home_folder_can_waive_the_second_factor(home):
    accounts = Accounts(home)
    accounts.add_user(home.owner, "admin", [Grant("admin")], password=PASSWORD, waive_second_factor=True)
    admin = accounts.session(accounts.sign_in("admin", PASSWORD))
    assert admin.may(Action.ADMINISTER, None)
    assert cause(accounts.add_user, admin, "another", waive_second_factor=True)[0] == "forbidden"


@pytest.mark.parametrize("way_in", ["password", "token"])
def test_an_administrator_cannot_complete_a_reset_by_taking_over_another_who_has_not_enrolled(home, way_in):
    accounts, _, _ = enrolled(home)
    for name in ("first", "second"):
        accounts.add_user(home.owner, name, [Grant("admin")])
    first = caller_of(home, accounts, "first")
    if way_in == "token":
        taken_over = accounts.authenticate(accounts.create_token(first, "second").token)
    else:
        accounts.set_password(first, "second", PASSWORD)
        accounts.change_password(accounts.by_password("second", PASSWORD), PASSWORD, NEW_PASSWORD)
        taken_over = accounts.by_password("second", NEW_PASSWORD)
    accounts.reset_second_factor(first, "stats")
    assert cause(accounts.reset_second_factor, taken_over, "stats")[0] == "needs_second_administrator"


def test_the_secret_is_stored_encrypted_outlasts_a_rotation_and_gives_way_to_recovery_codes(any_home, clock):
    home, accounts = any_home, Accounts(any_home)
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    session = accounts.sign_in("stats", PASSWORD)
    secret = accounts.begin_enrolment(session).secret
    recovery = accounts.enrol(session, PASSWORD, totp(secret, clock().timestamp()))
    assert not [file for file in home.path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]

    home.rotate_key("Yearly")
    clock.advance(minutes=1)
    accounts.verify(accounts.sign_in("stats", PASSWORD), totp(secret, clock().timestamp()))

    home.keys.path.unlink()
    home.keys.add_key()
    clock.advance(minutes=1)
    session = accounts.sign_in("stats", PASSWORD)
    assert cause(accounts.verify, session, totp(secret, clock().timestamp()))[0] == "second_factor_unreadable"
    accounts.verify(session, recovery[0])
    secret = accounts.begin_enrolment(session).secret
    accounts.enrol(session, PASSWORD, totp(secret, clock().timestamp()))
    assert cause(accounts.verify, accounts.sign_in("stats", PASSWORD), recovery[1])[0] == "wrong_code"
