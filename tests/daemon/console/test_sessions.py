import pytest

from equipoise.service.permissions import Grant
from equipoise.service.trial import Trial
from tests.daemon.console.visitors import TRIAL, Visitor
from tests.daemon.serving import PASSWORD, masked


def sign_in(visitor, **query):
    page = visitor.open("/sign-in", **query)
    fields = page.document.fields | {"name": "site", "password": PASSWORD}
    return visitor.client.post(page.url, data=fields, follow_redirects=False)


@pytest.mark.parametrize(
    ("origin", "secure"), [("https://testserver", True), ("https://localhost", True), ("http://localhost", False)]
)
def test_cookies_are_kept_from_scripts_other_sites_and_plain_networks(api, origin, secure):
    cookies = sign_in(Visitor(api.client.app, origin=origin)).headers.get_list("set-cookie")
    assert len(cookies) == 2
    for cookie in cookies:
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Max-Age" not in cookie
        assert cookie.startswith("__Host-") == cookie.endswith("Secure") == secure


def test_nobody_signs_in_over_a_network_in_the_clear(api):
    page = sign_in(Visitor(api.client.app, origin="http://testserver"))
    assert page.status_code == 403 and "https address" in page.text


@pytest.mark.parametrize(
    "target", ["https://a.invalid", "//a.invalid", "/\\a.invalid", "/\t/a.invalid", "javascript:1", "/trials\r\nA: b"]
)
def test_signing_in_leads_nowhere_but_the_console(api, target):
    assert sign_in(Visitor(api.client.app), next=target).headers["location"] == "/"


def test_an_idle_session_ends_and_signing_in_returns_to_the_page(api, as_, clock):
    api.start()
    for _ in range(3):
        clock.advance(minutes=14)
        page = as_("site").open("participants", q="a/b c")
        assert page.url.path == f"{TRIAL}/participants"
    (without_script,) = page.document.having("http-equiv")
    assert without_script["content"].startswith("900; url=/sign-in?why=idle")
    assert not as_("site").open("randomize").document.having("http-equiv")
    clock.advance(minutes=16)
    ended = as_("site").open("participants", q="a/b c")
    assert "session has ended" in ended.says
    assert as_("site").send(ended, name="site", password=PASSWORD).url == page.url


def test_signing_out_ends_the_session_on_the_server(api, as_):
    copy = Visitor(api.client.app)
    copy.client.cookies = dict(as_("admin").client.cookies)
    assert copy.open("/accounts").url.path == "/accounts"
    assert "signed out" in as_("admin").fill("/sign-out").says
    assert copy.open("/accounts").url.path == "/sign-in"


def test_a_tab_that_is_older_than_the_session_can_sign_out_but_another_site_cannot(api, as_):
    older = as_("site").open("/sign-out").document.fields
    sign_in(as_("site"))
    assert as_("site").client.post("/sign-out", data=older, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    for _ in range(2):
        page = as_("site").client.post("/sign-out", data=older, headers={"Sec-Fetch-Site": "same-origin"})
        assert "You are signed out" in page.text
    assert as_("site").open("/account").url.path == "/sign-in"


def test_a_wrong_password_keeps_the_name_and_is_not_sent_back(api):
    page = Visitor(api.client.app).fill("/sign-in", name="site", password="not the right one")
    assert "name or the password is wrong" in page.says
    assert page.document.fields["name"] == "site" and "not the right one" not in page.text


def test_a_temporary_password_must_be_changed_before_anything_else(api, as_):
    api.start()
    as_("admin").fill("/accounts/password?name=site", password="a temporary password")
    nurse = Visitor(api.client.app, "site", "a temporary password")
    page = nurse.open("randomize")
    assert "Choose your own password" in page.says
    given = {"password": "a temporary password", "new_password": "my very own words"}
    assert nurse.send(page, **given, again="my very own word").document.invalid == {"again"}
    assert nurse.send(page, **given | {"new_password": "short"}, again="short").document.invalid == {"new_password"}
    assert "password is changed" in nurse.send(page, **given, again="my very own words").says
    assert nurse.open("randomize").url.path == f"{TRIAL}/randomize"


def test_someone_with_several_roles_chooses_a_trial_and_gets_each_roles_pages_there(api, as_):
    api.start()
    api.home.start_trial(masked("open", id="second"))
    for grant in (Grant("coordinator", "masked"), Grant("auditor", "second")):
        api.accounts.grant(api.home.owner, "site", grant)
    assert "site, coordinator" in as_("site").open("/").says
    links = {given["href"] for given in as_("site").open(TRIAL).document.having("href")}
    assert {f"{TRIAL}/randomize", f"{TRIAL}/progress"} <= links and f"{TRIAL}/results" not in links
    assert as_("site").open("/trials/second/results").is_success
    assert as_("site").open("/trials/second/randomize").status_code == 403


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("participant?id=nobody", 404, "Unknown participant"),
        ("participants?page=-1", 422, "not a whole number"),
        ("participants?page=99", 200, "Nobody has been randomized"),
        ("results?as_of=999", 404, "no event 999"),
        ("log?type=Nothing&actor=%00", 422, "Unknown event type"),
        ("/trials/another/progress", 403, "You may not see this trial"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_what_is_wrong(api, as_, path, status, words):
    api.start()
    page = as_("auditor").open(path)
    assert page.status_code == status and words in page.says


def test_a_fault_gets_a_page_that_does_not_repeat_it(api, as_, monkeypatch):
    def broken(*_):
        raise RuntimeError("zanubrel")

    api.start()
    monkeypatch.setattr(Trial, "participants", broken)
    page = as_("site").open("participants")
    assert page.status_code == 500 and "has been logged" in page.says
    assert "zanubrel" not in page.text + str(api.log)
