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
SURVIVAL = b"""
id = "survival"
title = "Survival in two subgroups"
arms = ["a", "b"]
control = "a"
max_participants = 100
sites = ["main"]
masking = "open"
strata.stage = ["x", "y"]
allocation = { rule = "best", target = "death", min_share = 0.1, burn_in = 20, update_every = 50 }

[outcomes.death]
type = "time_to_event"
better = "higher"
follow_up_days = 90
assess_every_days = 1
model.intercept = { mean = -5, sd = 2 }
model.effect = { mean = 0, sd = 1 }
model.adjust = { stage = 1 }
model.subgroups = { by = "stage", sd = 0.5 }
model.time = { participants = 20, sd = 0.1 }
"""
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


def test_starting_a_trial_and_the_plots_of_its_regression(page, served):
    Accounts(served).grant(served.owner, "statistician", Grant("statistician", "survival"), before_start=True)
    password = served.passwords["statistician"]
    sign_in(page, served.url, "statistician", password)
    follow(page, "Trials")
    follow(page, "Start survival")
    page.get_by_label("Design file").set_input_files({"name": "d", "mimeType": "text/plain", "buffer": SURVIVAL})
    press(page, "Read it back")
    assert_accessible(page)
    page.get_by_label("Your password").fill(password)
    press(page, "Sign and start")
    rows = [
        (f"H-{n + 1}", "main", "ab"[n % 2], "xy"[n // 2 % 2], int(n % 3 > 0), 5 + n, "2020-01-01") for n in range(40)
    ]
    served.trial("survival").import_history(
        csv(("participant", "site", "arm", "stage", "death", "death_days", "randomized_at"), *rows)
    )
    follow(page, "Results")
    assert (
        page.evaluate("[...document.querySelectorAll('figure img')].map((plot) => plot.naturalWidth > 0)") == [True] * 3
    )
    assert_accessible(page)
    assert page.problems == []
