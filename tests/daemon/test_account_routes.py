from equipoise.service.permissions import Grant
from tests.daemon.serving import PASSWORD, answer
from tests.service.test_accounts_second_factor import totp


def test_a_blinded_role_after_unblinded_reads_is_signed_and_can_have_an_end_date(api):
    api.start()
    answer(api.get("auditor", "status"))
    role = {"role": "coordinator", "trial": "masked", "until": "2999-01-31"}
    assert answer(api.post("admin", "/v1/accounts/auditor/grant", **role), 409)["code"] == "mixed_roles"
    answer(api.post("admin", "/v1/accounts/auditor/revoke", role="auditor", trial="masked"))
    assert answer(api.post("admin", "/v1/accounts/auditor/grant", **role), 409)["field"] == "reason"
    granted = answer(api.post("admin", "/v1/accounts/auditor/grant", **role, reason="No data yet", password=PASSWORD))
    assert granted["grants"] == [role | {"sites": []}]
    assert answer(api.get("coordinator", "account-history"))[-1]["signature"]["name"] == "Admin"


def test_an_enrolled_account_needs_its_code_for_a_token(api):
    api.accounts.add_user(api.home.owner, "stats", [Grant("statistician", "masked")], password=PASSWORD)
    session = api.accounts.sign_in("stats", PASSWORD)
    secret = api.accounts.begin_enrolment(session).secret
    [recovery, *_] = api.accounts.enrol(session, PASSWORD, totp(secret, api.home.clock().timestamp()))
    assert answer(api.post(None, "/v1/tokens", name="stats", password=PASSWORD), 403)["field"] == "code"
    token = answer(api.post(None, "/v1/tokens", name="stats", password=PASSWORD, code=recovery), 201)["token"]
    latest = answer(api.get(token, "/v1/accounts/stats/sign-ins", limit=1))
    assert [each["data"] for each in latest] == [{"type": "SignedIn", "account": "stats", "purpose": "second factor"}]
    asked = answer(api.post("admin", "/v1/accounts/stats/reset-second-factor"))
    assert (asked["has_second_factor"], asked["second_factor_reset_by"]) == (True, "admin")


def test_contacts_and_a_resent_reset(api):
    api.start()
    answer(api.post("coordinator", "/v1/accounts/coordinator/details", contact="0113"))
    assert answer(api.get("site", "contacts"))[0] == {"role": "coordinator", "name": "Coordinator", "contact": "0113"}
    answer(api.post("admin", "/v1/accounts/site/password", key="k", new_password="the first new password"))
    again = api.post("admin", "/v1/accounts/site/password", key="k", new_password="the second new password")
    assert answer(again, 409)["code"] == "already_sent"
