"""Every page passes axe-core's checks, fits a phone, and can be worked through with the Tab key."""

import re

import pyotp
import pytest

from equipoise.service import demo
from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Grant
from tests.browser import assert_accessible, browser, follow, page, press, sign_in  # noqa: F401
from tests.daemon.console.roles import EXPECTED
from tests.daemon.serving import PASSWORD, Daemon
from tests.trials import csv

# ruff: noqa: F811

ACCOUNT_OF = {grant.role: name for name, grant in demo.ACCOUNTS.items()}
NOT_PAGES = ("keep-alive", ".svg", "/report", "audit/bundle", "audit/table")
pytestmark = pytest.mark.campaign


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    demo.populate(folder)
    with demo.open_demo_home(folder) as home, Daemon(folder) as daemon:
        home.passwords, home.url = demo.add_accounts(home), daemon.wait().url
        home.nightly()
        yield home


def test_every_page_that_has_an_address(page, served):
    paths = [path for path in EXPECTED if not path.endswith(NOT_PAGES)]
    participant = served.trial("demo").participants("leeds").participants[-1].participant
    token = Accounts(served).create_token(served.owner, "admin").id
    by_role = {}
    for path in paths:
        by_role.setdefault(min(EXPECTED[path]), []).append(path.replace("/masked", "/demo"))
    for role, own in by_role.items():
        sign_in(page, served.url, ACCOUNT_OF[role], served.passwords[ACCOUNT_OF[role]])
        for path in own:
            wanted = {"verdict": 1, "revoke-token": token}.get(path.rpartition("/")[2], participant)
            query = f"id={wanted}&name=nurse-leeds&role=site&trial=demo&in=demo&flag=withdrawn"
            query += "&participant=new&strata.severity=mild" if path.endswith("review") else ""
            query += "" if path.endswith("arms") else "&site=leeds"
            assert page.goto(f"{served.url}{path}?{query}").ok, path
            assert_accessible(page)
    assert page.problems == []


def test_the_pages_that_only_a_form_leads_to(page, served):
    def send(button, **labelled):
        for label, value in labelled.items():
            field = page.get_by_label(re.compile("^" + label.replace("_", " "))).first
            if isinstance(value, bytes):
                field.set_input_files({"name": "file", "mimeType": "text/plain", "buffer": value})
            else:
                field.fill(value)
        press(page, button)
        assert_accessible(page)

    def visit(name, path):
        sign_in(page, served.url, name, served.passwords[name])
        page.goto(f"{served.url}/trials/demo/{path}")

    trial, password = served.trial("demo"), served.passwords
    record = trial.participants("leeds").participants[-1]
    other = "mild" if record.strata["severity"] == "severe" else "severe"
    visit("nurse-leeds", f"randomize/review?participant={record.participant}&site=leeds&strata.severity={other}")
    assert_accessible(page)
    follow(page, "Open the record")
    follow(page, "Unblind in an emergency")
    send("Sign and show")
    send("Sign and show", Reason="Shock", Your_password=password["nurse-leeds"])
    page.goto(f"{served.url}/account/token")
    send("Create token", Your_password=password["nurse-leeds"])

    visit("statistician", "upload/outcomes")
    send("Preview", File=csv(("participant", "response"), *((f"P-{number:03}", 1) for number in range(1, 60))))
    visit("statistician", "amend")
    send("Read it back", Design_file=demo.design_text().replace("= 400", "= 500").encode())

    Accounts(served).add_user(served.owner, "new", [Grant("auditor", "demo")], password=PASSWORD)
    sign_in(page, served.url, "new", PASSWORD)
    assert_accessible(page)
    send("Confirm", Code=pyotp.TOTP(page.inner_text("#key")).now(), Your_password=PASSWORD)

    trial.close("the end of the test")
    for path in ("arms?site=leeds", "analysis?run=1"):
        visit("statistician", path)
        assert_accessible(page)
