import pytest

from equipoise.errors import Conflict, Forbidden, NotFound, Refused, Unauthenticated
from equipoise.service.accounts import Accounts
from equipoise.service.accounts.log import AccountAdded
from equipoise.service.permissions import Action, Grant
from equipoise.service.store import system_log
from tests.service.test_accounts_credentials import NEW_PASSWORD, PASSWORD, cheap_hashes, raised  # noqa: F401
from tests.trials import behind_the_guards, design

LEEDS = Grant("site", "thompson", ("leeds",))
STATISTICIAN = Grant("statistician", "thompson")


@pytest.fixture
def accounts(home):
    return Accounts(home)


@pytest.fixture
def admin(home, accounts):
    accounts.add_user(home.owner, "admin", [Grant("admin")], password=PASSWORD)
    return caller_of(home, accounts, "admin")


def caller_of(home, accounts, name):
    return accounts.authenticate(accounts.create_token(home.owner, name).token)


def test_a_change_on_one_node_holds_on_another_at_once(any_home):
    here, there, owner = Accounts(any_home), Accounts(any_home), any_home.owner
    here.add_user(owner, "nurse", [LEEDS])
    made = here.create_token(owner, "nurse")
    assert there.authenticate(made.token).may(Action.RANDOMIZE, "thompson", "leeds")
    here.revoke(owner, "nurse", LEEDS)
    assert there.authenticate(made.token).grants == ()
    here.revoke_token(owner, made.id)
    with pytest.raises(Unauthenticated):
        there.authenticate(made.token)


def test_sites_are_granted_and_revoked_one_by_one_whatever_their_case(home, accounts):
    accounts.add_user(home.owner, "Nurse", [LEEDS])
    both = accounts.grant(home.owner, "nurse", Grant("site", "thompson", ("LEEDS", "York")))
    assert both.grants == (Grant("site", "thompson", ("leeds", "York")),)
    with pytest.raises(NotFound, match="hull"):
        accounts.revoke(home.owner, "nurse", Grant("site", "thompson", ("hull",)))
    assert accounts.revoke(home.owner, "nurse", Grant("site", "thompson", ("york",))).grants == (LEEDS,)
    assert accounts.revoke(home.owner, "nurse", Grant("site", "thompson")).grants == ()


@pytest.mark.parametrize(
    ("name", "grant", "cause"),
    [
        ("a", Grant("site", "thompson"), "needs at least one site"),
        ("a", Grant("coordinator", "thompson", ("leeds",)), "cannot be limited to sites"),
        ("a", Grant("auditor"), "needs a trial"),
        ("a", Grant("auditor", "no/such"), "cannot be a trial's id"),
        ("a", Grant("nurse", "thompson"), "Unknown role"),
        ("a b", LEEDS, "letters, digits"),
        ("Equipoise", LEEDS, "taken"),
    ],
)
def test_a_bad_account_is_refused_and_nothing_is_stored(home, accounts, name, grant, cause):
    with pytest.raises(Refused, match=cause):
        accounts.add_user(home.owner, name, [grant])
    assert home.ledger.head("system").seq == 0


def test_a_name_is_not_given_out_twice_in_any_letter_case(home, accounts):
    accounts.add_user(home.owner, "nurse", [LEEDS])
    with pytest.raises(Refused, match="taken"):
        accounts.add_user(home.owner, "Nurse", [LEEDS])


def test_a_statistician_can_start_the_trial_that_their_grant_names(home, accounts):
    accounts.add_user(home.owner, "stats", [STATISTICIAN], full_name="The Statistician", password=PASSWORD)
    trial = home.start_trial(design(), caller=accounts.sign(caller_of(home, accounts, "stats"), PASSWORD))
    assert trial.events().events[0].actor.signature.name == "The Statistician"


def test_an_admin_takes_no_trial_even_if_one_is_named(home, accounts):
    assert accounts.add_user(home.owner, "admin", [Grant("admin", "thompson")]).grants == (Grant("admin"),)


def test_an_admin_cannot_give_themselves_a_role_or_take_a_persons_token(home, accounts, admin):
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    with pytest.raises(Forbidden, match="their own roles"):
        accounts.grant(admin, " ADMIN", STATISTICIAN)
    with pytest.raises(Forbidden, match="makes their own tokens"):
        accounts.create_token(accounts.sign(admin, PASSWORD), "stats")


def test_each_way_for_an_admin_to_act_as_another_raises_an_alert_and_shows_to_the_trial(home, accounts, admin):
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    stats = caller_of(home, accounts, "stats")
    accounts.add_user(admin, "robot", [STATISTICIAN, Grant("auditor", "other")])
    accounts.create_token(admin, "robot")
    accounts.set_password(admin, "stats", NEW_PASSWORD)

    assert sorted(alert.message for alert in raised(home) if alert.trial == "thompson") == [
        "The administrator admin gave robot the role statistician.",
        "The administrator admin issued a token for robot.",
        "The administrator admin set the password of stats.",
    ]
    seen = [type(change.data).__name__ for change in accounts.trial_history(stats, "thompson") if change.by == "admin"]
    assert seen == ["AccountAdded", "RoleGranted", "TokenIssued", "TokenRevoked", "PasswordSet"]


def test_a_password_that_an_admin_chose_signs_nothing_until_it_is_changed(home, accounts, admin):
    accounts.add_user(admin, "nurse", [LEEDS], password=PASSWORD)
    nurse = accounts.session(accounts.sign_in("nurse", PASSWORD))
    with pytest.raises(Forbidden, match="Change it first"):
        accounts.sign(nurse, PASSWORD)
    assert not accounts.change_password(nurse, PASSWORD, NEW_PASSWORD).must_change_password
    assert accounts.sign(nurse, NEW_PASSWORD).signer == "nurse"


def test_only_an_admin_manages_other_accounts(home, accounts, admin):
    accounts.add_user(home.owner, "stats", [STATISTICIAN])
    stats, token = caller_of(home, accounts, "stats"), accounts.tokens(admin, "admin")[0]
    for method, *arguments in [
        (accounts.add_user, "another"),
        (accounts.users,),
        (accounts.tokens,),
        (accounts.history,),
        (accounts.trial_history, "other"),
        (accounts.grant, "stats", Grant("admin")),
        (accounts.revoke, "admin", Grant("admin")),
        (accounts.set_password, "stats", NEW_PASSWORD),
        *((each, "admin") for each in (accounts.user, accounts.disable, accounts.enable, accounts.create_token)),
    ]:
        with pytest.raises(Forbidden):
            method(stats, *arguments)
    with pytest.raises(NotFound):
        accounts.revoke_token(stats, token.id)


def test_a_write_under_a_used_key_is_not_done_again(home, accounts, admin):
    accounts.add_user(admin, "robot")
    accounts.grant(admin.keyed("k", b"grant"), "robot", LEEDS)
    accounts.revoke(admin, "robot", LEEDS)
    assert accounts.grant(admin.keyed("k", b"grant"), "robot", LEEDS).grants == ()
    with pytest.raises(Conflict, match="another request"):
        accounts.disable(admin.keyed("k", b"disable"), "robot")
    accounts.create_token(admin.keyed("t", b"token"), "robot")
    with pytest.raises(Conflict, match="cannot be shown again"):
        accounts.create_token(admin.keyed("t", b"token"), "robot")
    assert len(accounts.tokens(admin, "robot")) == 1


def test_a_role_that_was_forged_in_the_database_lets_nobody_in(home, accounts):
    accounts.add_user(home.owner, "boss", [Grant("coordinator", "thompson")])
    token = accounts.create_token(home.owner, "boss").token
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = replace(body, 'coordinator', 'auditor')")
    with pytest.raises(system_log.Damaged, match="event 2"):
        Accounts(home).authenticate(token)


def test_the_cache_follows_a_database_that_was_restored(home, accounts):
    accounts.add_user(home.owner, "kept")
    accounts.add_user(home.owner, "lost")
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE seq = 2")
    Accounts(home).add_user(home.owner, "later", [LEEDS])
    assert [account.name for account in accounts.users(home.owner)] == ["kept", "later"]
    assert [event.data.account for event in system_log.read(home.ledger, AccountAdded)] == ["kept", "later"]
