"""Accounts, roles and the second factor."""

import re
from datetime import date

import pyotp
import pytest

from equipoise.service.permissions import Grant
from tests.daemon.console.visitors import TRIAL, Visitor
from tests.daemon.serving import ARMS, PASSWORD, masked
from tests.trials import records


def grants(api, name):
    return api.accounts.user(api.home.owner, name).grants


def test_roles_are_chosen_from_lists_of_what_exists(api, as_):
    api.start("open", sites=["leeds", "york", "Hull, East"])
    admin, given = as_("admin"), {"role": "site", "until": "2027-02-01"}
    admin.fill("/accounts/add?program=1", name="edc")
    assert admin.open("/accounts/grant?name=edc&in=another").status_code == 404
    form = admin.open("/accounts/grant?name=edc&in=masked")
    for sites in ([], "leeds, york"):
        assert admin.send(form, **given, sites=sites).document.invalid == {"sites"}
    assert admin.send(form, role="admin").document.invalid == {"role"}
    assert "until 1 Feb 2027" in admin.send(form, **given, sites=["york", "Hull, East"]).says
    admin.fill("/accounts/revoke?name=edc&role=site&trial=masked", sites="york")
    assert grants(api, "edc") == (Grant("site", "masked", ("Hull, East",), date(2027, 2, 1)),)
    assert "team is alerted" not in form.says


def test_a_trial_that_has_not_started_can_be_given_only_its_statistician(api, as_):
    as_("admin").fill("/accounts/grant?name=auditor&in=(new trial)", trial="next", role="site")
    assert Grant("statistician", "next") in grants(api, "auditor")


def test_a_blinded_role_for_someone_who_has_read_results_needs_a_signed_reason(api, trial, as_):
    as_("auditor").open("results")
    api.accounts.revoke(api.home.owner, "auditor", Grant("auditor", "masked"))
    page = as_("admin").fill("/accounts/grant?name=auditor&in=masked", role="coordinator")
    assert page.document.invalid == {"reason"} and grants(api, "auditor") == ()
    says = as_("admin").send(page, reason="nobody else can", signature=PASSWORD).says
    assert "nobody else can" in says and "I give a blinded role" in says


def test_a_new_person_is_not_added_without_the_password_that_an_error_cleared(api, as_):
    page = as_("admin").fill("/accounts/add", name="site", full_name="A nurse", password="a temporary password")
    assert page.document.invalid == {"name"} and "Type it again." in page.says
    assert as_("admin").send(page, name="nurse").document.invalid == {"password"}
    assert "nurse" not in [account.name for account in api.accounts.users(api.home.owner)]


def test_a_programs_token_is_shown_once_and_can_be_revoked(api, trial, as_):
    api.accounts.add_user(api.home.owner, "edc", [Grant("site", "masked", ("leeds",))])
    admin, form = as_("admin"), as_("admin").open("/accounts/token", name="edc")
    token = next(word for word in admin.send(form).says.split() if word.startswith("equipoise_"))
    assert "already sent" in admin.send(form).says
    (issued,) = api.accounts.tokens(api.home.owner, "edc")
    assert api.get(token, "participants").is_success
    admin.fill(f"/account/revoke-token?id={issued.id}")
    assert api.get(token, "participants").status_code == 401


@pytest.mark.parametrize(("ticked", "status"), [({}, 401), ({"keep_tokens": "yes"}, 200)])
def test_a_change_of_password_revokes_ones_tokens_unless_they_are_kept(api, as_, ticked, status):
    new = {"new_password": "my very own words", "again": "my very own words"}
    assert "password is changed" in as_("site").fill("/account/password", password=PASSWORD, **new, **ticked).says
    assert api.get("site", "/v1/me").status_code == status


def test_a_locked_out_account_says_so_until_the_lock_is_lifted(api, as_):
    stranger = Visitor(api.client.app)
    attempts = (stranger.fill("/sign-in", name="site", password="not the right one") for _ in range(30))
    assert any(page.status_code == 429 for page in attempts)
    assert "Locked out" in as_("admin").open("/accounts", q="leeds").says
    assert "Attempt failed" in as_("admin").open("/accounts/show", name="site").says
    assert "Active" in as_("admin").fill("/accounts/enable?name=site").says


def test_a_second_factor_is_enrolled_asked_for_and_reset_by_two_administrators(api, trial, as_, clock):
    api.home.start_trial(masked("open", id="second"))
    held = [Grant("site", "masked", ("leeds",)), Grant("committee", "second")]
    api.accounts.add_user(api.home.owner, "doctor", held, full_name="A doctor", password=PASSWORD)
    doctor = Visitor(api.client.app, "doctor")
    page = doctor.open("/trials/second/results")
    app = pyotp.TOTP(re.search(r'id="key">(\w+)', page.text)[1])
    assert doctor.send(page, code="abc", password=PASSWORD).document.invalid == {"code"}
    codes = re.findall('class="secret">(.+?)<', doctor.send(page, code=app.at(clock()), password=PASSWORD).text)

    clock.advance(minutes=1)
    for code in (app.at(clock()), codes[0]):
        doctor = Visitor(api.client.app, "doctor")
        page = doctor.open("/trials/second/results")
        assert "Give your second factor" in page.says and "emergency unblinding in masked" in page.says
        assert "The blind is broken" in doctor.fill(f"{TRIAL}/unblind?id=P-1", reason="shock", signature=PASSWORD).says
        assert doctor.send(page, code=code).url.path == "/trials/second/results"

    api.add("deputy", "admin", trial=None)
    assert "until another administrator" in as_("admin").fill("/accounts/second-factor?name=doctor").says
    assert "Give your second factor" in Visitor(api.client.app, "doctor").open("/").says
    as_("deputy").fill("/accounts/second-factor?name=doctor")
    assert "Set up a second factor" in Visitor(api.client.app, "doctor").open("/").says


def test_the_safety_role_unblinds_at_any_site_and_the_site_is_not_told(api, trial, as_):
    before = as_("site").open("participant", id="P-1").says, records(api.home, trial)
    form, given = as_("safety").open("safety-unblind", id="P-1"), {"reason": "a SUSAR", "signature": PASSWORD}
    assert f"Treatment {trial.replay('P-1').arm}" in as_("safety").send(form, **given).says
    assert not [arm for arm in ARMS if arm in as_("safety").send(form, **given).text]
    assert (as_("site").open("participant", id="P-1").says, records(api.home, trial)) == before


def test_someone_with_a_new_phone_replaces_their_second_factor(api, trial, clock):
    def enrol(visitor, page):
        app = pyotp.TOTP(re.search(r'id="key">(\w+)', page.text)[1])
        assert "Your recovery codes" in visitor.send(page, code=app.at(clock()), password=PASSWORD).says
        clock.advance(minutes=1)
        return app

    api.accounts.add_user(api.home.owner, "doctor", [Grant("committee", "masked")], password=PASSWORD)
    doctor = Visitor(api.client.app, "doctor")
    old = enrol(doctor, doctor.open("/"))
    assert "Replace your second factor" in doctor.open("/account").says
    new = enrol(doctor, doctor.open("/second-factor", replace=1))
    doctor = Visitor(api.client.app, "doctor")
    page = doctor.open("/second-factor", replace=1, next=f"{TRIAL}/results")
    assert 'id="key"' not in page.text and doctor.send(page, code=old.at(clock())).document.invalid == {"code"}
    assert doctor.send(page, code=new.at(clock())).url.path == f"{TRIAL}/results"


def test_an_accounts_details_are_changed_and_shown_to_those_told_to_make_contact(api, trial, as_):
    as_("admin").fill("/account/details?name=coordinator", full_name="The trial office")
    form = as_("coordinator").open("/account/details")
    assert "full_name" not in form.document.fields
    as_("coordinator").send(form, contact="extension 12")
    trial.pause("a drill")
    assert "coordinator (The trial office, extension 12)" in as_("site").open("randomize").says
