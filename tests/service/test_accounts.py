from datetime import date

import pytest

from equipoise.errors import Conflict, Forbidden, NotFound, Refused, Unauthenticated
from equipoise.service.accounts import Accounts
from equipoise.service.accounts.events import RoleGranted
from equipoise.service.permissions import Action, Grant
from equipoise.service.store import system_log
from tests.service.test_accounts_credentials import NEW_PASSWORD, PASSWORD, cheap_hashes, raised  # noqa: F401
from tests.trials import design

LEEDS = Grant("site", "thompson", ("leeds",))
STATISTICIAN = Grant("statistician", "thompson")


@pytest.fixture
def accounts(home):
    return Accounts(home)


@pytest.fixture
def admin(home, accounts):
    accounts.add_user(home.owner, "admin", [Grant("admin")], full_name="The Administrator", password=PASSWORD)
    return caller_of(home, accounts, "admin")


def cause(action, *arguments, **options):
    with pytest.raises(Refused) as caught:
        action(*arguments, **options)
    return caught.value.code, caught.value.field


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
    ("name", "grant", "words"),
    [
        ("a", Grant("site", "thompson"), "needs at least one site"),
        ("a", Grant("coordinator", "thompson", ("leeds",)), "cannot be limited to sites"),
        ("a", Grant("auditor"), "needs a trial"),
        ("a", Grant("auditor", "no/such"), "cannot be a trial's id"),
        ("a", Grant("nurse", "thompson"), "Unknown role"),
        ("a", Grant("admin", "thompson"), "takes none"),
        ("a", Grant("connector", "thompson"), "Unknown role"),
        ("a", Grant("auditor", "thompson", until=date(2027, 1, 3)), "has passed"),
        ("a b", LEEDS, "letters, digits"),
        ("Equipoise", LEEDS, "taken"),
    ],
)
def test_a_bad_account_is_refused_and_nothing_is_stored(home, accounts, name, grant, words):
    with pytest.raises(Refused, match=words):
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


def test_a_role_needs_a_trial_and_sites_that_exist(home, accounts, admin):
    accounts.add_user(admin, "nurse")
    assert cause(accounts.grant, admin, "nurse", LEEDS) == ("unknown_trial", "trial")
    home.start_trial(design(sites=["Leeds", "York"]))
    for caller in (admin, home.owner):
        assert cause(accounts.grant, caller, "nurse", Grant("site", "thompson", ("Leeds, York",)))[0] == "unknown_site"
    assert accounts.grant(admin, "nurse", Grant("site", "THOMPSON", ("leeds",))).grants == (
        Grant("site", "thompson", ("Leeds",)),
    )
    assert accounts.trials_and_sites(admin) == {"thompson": ["Leeds", "York"]}


@pytest.mark.parametrize("unblinded", ["pharmacist", "statistician", "committee", "auditor", "safety"])
@pytest.mark.parametrize("blinded", [LEEDS, Grant("coordinator", "thompson")])
def test_no_account_holds_a_blinded_and_an_unblinded_role_in_one_trial(home, accounts, blinded, unblinded):
    sites = ("york",) if unblinded == "pharmacist" else ()
    other = Grant(unblinded, "thompson", sites)
    assert cause(accounts.add_user, home.owner, "both", [blinded, other]) == ("mixed_roles", "role")
    accounts.add_user(home.owner, "both", [other])
    assert cause(accounts.grant, home.owner, "both", blinded) == ("mixed_roles", "role")
    assert len(accounts.grant(home.owner, "both", Grant("coordinator", "another")).grants) == 2


def test_mixed_roles_that_were_stored_earlier_are_reported(home, accounts):
    accounts.add_user(home.owner, "both", [LEEDS])
    with home.ledger.writing("system") as transaction:
        system_log.append(transaction, home.owner, home.clock(), RoleGranted("both", "auditor", "thompson"))
    assert accounts.mixed_roles() == [("both", "thompson")]
    assert ("thompson", "mixed-roles") in [(notice.trial, notice.kind) for notice in home.nightly().summary.notices]
    accounts.revoke(home.owner, "both", LEEDS)
    assert accounts.mixed_roles() == []


def test_a_blinded_role_after_an_unblinded_read_needs_a_signed_reason(home, accounts, admin):
    home.start_trial(design(sites=["leeds"]))
    for name in ("reader", "other"):
        accounts.add_user(admin, name, [STATISTICIAN])
    home.trial("thompson", caller_of(home, accounts, "reader")).status()
    for name in ("reader", "other"):
        accounts.revoke(admin, name, STATISTICIAN)
    assert accounts.grant(admin, "other", LEEDS).grants == (LEEDS,)
    assert cause(accounts.grant, admin, "Reader", LEEDS) == ("has_read_unblinded", "reason")
    assert cause(accounts.grant, admin, "reader", LEEDS, reason="Read before any outcome")[0] == "unsigned"
    accounts.grant(accounts.sign(admin, PASSWORD), "reader", LEEDS, reason="Read before any outcome")
    last = accounts.history(admin, "reader")[-1]
    assert (last.data.reason, last.signature.name) == ("Read before any outcome", "The Administrator")


def test_a_role_ends_after_its_last_day_at_each_site(home, accounts, clock):
    accounts.add_user(home.owner, "nurse", [LEEDS, Grant("site", "thompson", ("york",), date(2027, 1, 5))])
    token = accounts.create_token(home.owner, "nurse").token
    clock.advance(hours=38, minutes=59)
    assert accounts.authenticate(token).sites(Action.RANDOMIZE, "thompson") == {"leeds", "york"}
    clock.advance(minutes=1)
    assert accounts.authenticate(token).sites(Action.RANDOMIZE, "thompson") == {"leeds"}
    accounts.grant(home.owner, "nurse", Grant("site", "thompson", ("York",)))
    assert accounts.authenticate(token).grants == (Grant("site", "thompson", ("leeds", "york")),)


def test_a_signature_needs_a_full_name_except_in_an_emergency(home, accounts):
    trial = home.start_trial(design(sites=["leeds"], masking="pharmacist"))
    trial.randomize("P1", site="leeds")
    accounts.add_user(home.owner, "nurse", [LEEDS], password=PASSWORD)
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)

    def signing(name):
        return home.trial("thompson", accounts.sign(caller_of(home, accounts, name), PASSWORD))

    assert signing("nurse").unblind("P1", "Anaphylaxis").arm in design().arms
    assert cause(signing("stats").end_recruitment, "Enough")[0] == "no_full_name"
    stats = caller_of(home, accounts, "stats")
    accounts.set_details(stats, "stats", full_name="The Statistician")
    assert signing("stats").end_recruitment("Enough").receipt
    assert cause(accounts.set_details, stats, "stats", full_name="Another") == ("own_account", "full_name")


def test_staff_are_told_whom_to_contact(home, accounts, admin):
    coordinator = Grant("coordinator", "thompson")
    accounts.add_user(home.owner, "c1", [coordinator], full_name="The Coordinator", contact="0113", password=PASSWORD)
    accounts.add_user(home.owner, "left", [coordinator], password=PASSWORD)
    accounts.disable(home.owner, "left")
    accounts.add_user(home.owner, "elsewhere", [Grant("coordinator", "other")], password=PASSWORD)
    accounts.add_user(home.owner, "robot", [coordinator])
    accounts.add_user(home.owner, "nurse", [LEEDS])
    nurse = caller_of(home, accounts, "nurse")
    assert [(each.role, each.name, each.contact) for each in accounts.contacts(nurse, "thompson")] == [
        ("coordinator", "The Coordinator", "0113"),
        ("admin", "The Administrator", None),
    ]
    assert cause(accounts.contacts, nurse, "other")[0] == "forbidden"


def test_changes_from_the_home_folder_raise_the_same_alerts(home, accounts):
    accounts.add_user(home.owner, "stats", [STATISTICIAN])
    accounts.set_password(home.owner, "stats", PASSWORD)
    accounts.create_token(home.owner, "stats")
    assert sorted(
        alert.message.removeprefix(f"The home folder's user {home.owner.name} ") for alert in raised(home)
    ) == [
        "gave stats the role statistician.",
        "issued a token for stats.",
        "set the password of stats.",
    ]


def test_an_admin_cannot_give_themselves_a_role_or_take_a_persons_token(home, accounts, admin):
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    with pytest.raises(Forbidden, match="their own roles"):
        accounts.grant(admin, " ADMIN", STATISTICIAN)
    with pytest.raises(Forbidden, match="makes their own tokens"):
        accounts.create_token(accounts.sign(admin, PASSWORD), "stats")


def test_each_way_for_an_admin_to_act_as_another_raises_an_alert_and_shows_to_the_trial(home, accounts, admin):
    accounts.add_user(home.owner, "stats", [STATISTICIAN], password=PASSWORD)
    stats = caller_of(home, accounts, "stats")
    accounts.add_user(admin, "robot", [STATISTICIAN, Grant("auditor", "other")], before_start=True)
    accounts.create_token(admin, "robot")
    accounts.set_password(admin, "stats", NEW_PASSWORD)

    messages = [alert.message for alert in raised(home) if alert.trial == "thompson"]
    assert sorted(message for message in messages if "home folder" not in message) == [
        "The administrator admin gave robot the role statistician.",
        "The administrator admin issued a token for robot.",
        "The administrator admin set the password of stats.",
    ]
    seen = [type(change.data).__name__ for change in accounts.trial_history(stats, "thompson") if change.by == "admin"]
    assert seen == ["AccountAdded", "RoleGranted", "TokenIssued", "TokenRevoked", "PasswordSet"]


def test_a_password_that_an_admin_chose_signs_nothing_until_it_is_changed(home, accounts, admin):
    accounts.add_user(admin, "nurse", [LEEDS], password=PASSWORD, before_start=True)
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
    for _ in range(2):
        assert accounts.grant(admin.keyed("k", b"grant"), "robot", LEEDS, before_start=True).grants == (LEEDS,)
    assert len(accounts.history(admin, "robot")) == 2
    with pytest.raises(Conflict, match="another request"):
        accounts.disable(admin.keyed("k", b"disable"), "robot")
    accounts.create_token(admin.keyed("t", b"token"), "robot")
    with pytest.raises(Conflict, match="cannot be shown again"):
        accounts.create_token(admin.keyed("t", b"token"), "robot")
    assert len(accounts.tokens(admin, "robot")) == 1


def test_a_request_that_is_sent_again_never_claims_what_did_not_happen(home, accounts, admin):
    accounts.add_user(home.owner, "nurse", [LEEDS], password=PASSWORD)
    for key, change, undo, arguments in [
        ("a", accounts.disable, accounts.enable, ()),
        ("b", accounts.revoke, accounts.grant, (LEEDS,)),
    ]:
        sent = admin.keyed(key, b"")
        assert change(sent, "nurse", *arguments) == change(sent, "nurse", *arguments)
        restored = undo(home.owner, "nurse", *arguments)
        assert cause(change, sent, "nurse", *arguments)[0] == "already_sent"
        assert accounts.user(admin, "nurse") == restored

    reset = admin.keyed("c", b"")
    assert accounts.set_password(reset, "nurse", NEW_PASSWORD) == accounts.set_password(reset, "nurse", NEW_PASSWORD)
    assert cause(accounts.set_password, reset, "nurse", "a third password")[0] == "already_sent"
    accounts.change_password(accounts.by_password("nurse", NEW_PASSWORD), NEW_PASSWORD, PASSWORD)
    assert cause(accounts.set_password, reset, "nurse", PASSWORD)[0] == "already_sent"


def test_a_pharmacist_who_supplied_the_list_of_kits_counts_as_unblinded(home, accounts, admin):
    home.start_trial(design(sites=["leeds"], masking="kit"))
    pharmacist = Grant("pharmacist", "thompson", ("leeds",))
    for name in ("supplier", "supp"):
        accounts.add_user(admin, name, [pharmacist])
    home.trial("thompson", caller_of(home, accounts, "supplier")).import_kits(b"code,arm,site\nK1,A,leeds\n")
    for name in ("supplier", "supp"):
        accounts.revoke(admin, name, pharmacist)
    assert cause(accounts.grant, admin, "Supplier", LEEDS) == ("has_read_unblinded", "reason")
    assert accounts.grant(admin, "supp", LEEDS).grants == (LEEDS,)
