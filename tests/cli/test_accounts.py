import pytest

from equipoise import open_home
from equipoise.errors import Unauthenticated
from equipoise.service.accounts import Accounts
from tests.cli.processes import on_terminal

PASSWORD = "sixteen or so characters"


def signed_in(name, password):
    with open_home() as home:
        accounts = Accounts(home)
        return accounts.session(accounts.sign_in(name, password)).name


def bearer(token):
    with open_home() as home:
        return Accounts(home).authenticate(token)


def test_without_a_terminal_a_password_is_made_up_or_read(cli):
    added = cli.json("user add nurse-leeds --role site --trial t --site leeds --site york")
    assert added["grants"] == [{"role": "site", "trial": "t", "sites": ["leeds", "york"], "until": None}]
    assert signed_in("nurse-leeds", added["password"]) == "nurse-leeds"
    changed = cli("user password nurse-leeds --password-stdin", stdin=f"{PASSWORD}\r\n".encode())
    assert PASSWORD not in changed.out
    assert "No trial t has started" in changed.out
    assert signed_in("nurse-leeds", PASSWORD) == "nurse-leeds"


def test_on_a_terminal_the_password_is_asked_for_and_not_shown(cli):
    typed = [("Password: ", PASSWORD), ("confirmation: ", PASSWORD)]
    status, shown = on_terminal("user", "add", "admin", "--role", "admin", typed=typed)
    assert (status, PASSWORD in shown) == (0, False)
    assert signed_in("admin", PASSWORD) == "admin"


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--role nurse", "Unknown role"), ("--role site --trial t", "site"), ("--role admin --password-stdin", "12")],
)
def test_a_bad_account_is_refused(cli, options, cause):
    assert cause in cli.refusal(f"user add someone {options}")
    assert cli.json("user list") == []


def test_a_token_carries_the_account_s_roles_until_it_is_revoked(cli):
    cli("user add edc --role site --trial t --site leeds --no-password")
    made = cli.json("token create edc --days 2 --label nightly")
    cli("user grant edc --role coordinator --trial t")
    cli("user revoke edc --role site --trial t")
    assert [grant.role for grant in bearer(made["token"]).grants] == ["coordinator"]
    assert "coordinator in t" in cli("user list").out
    listed = cli("token list edc").out
    assert (made["id"] in listed, made["token"] in listed) == (True, False)
    cli("token revoke", made["id"])
    with pytest.raises(Unauthenticated):
        bearer(made["token"])
    cli("user disable edc")
    assert cli.json("user show edc")["disabled"]
    assert not cli.json("user enable edc")["disabled"]
    assert "RoleRevoked" in cli("user history --trial t").out


def test_details_end_dates_and_sign_ins_are_shown(cli):
    added = cli("user add stats --role statistician --trial t --until 2999-12-31")
    assert "statistician in t until 2999-12-31" in added.out
    assert "Without a full name" in added.out
    assert cli.json("user edit stats --contact 0113 --full-name", "The Statistician")["full_name"] == "The Statistician"
    assert "has passed" in cli.refusal("user grant stats --role auditor --trial t --until 2001-01-01")
    assert "blinded and an unblinded" in cli.refusal("user grant stats --role coordinator --trial t")
    for _ in range(5):
        with pytest.raises(Unauthenticated):
            signed_in("stats", "wrong")
    assert "locked out until" in cli("user list").out
    assert [each["data"]["type"] for each in cli.json("user sign-ins stats --limit 2")] == ["AttemptFailed"] * 2
    assert "no second factor" in cli.refusal("user reset-second-factor stats")
    assert "not in doubt" in cli.refusal("user confirm --reason Checked")


def test_a_new_password_revokes_tokens_unless_they_are_kept(cli):
    cli("user add admin --role admin")
    token = cli.json("token create admin")["token"]
    cli("user password admin --keep-tokens")
    assert bearer(token).name == "admin"
    cli("user password admin")
    with pytest.raises(Unauthenticated):
        bearer(token)
