"""Every page passes axe-core's checks, fits a phone, and can be worked through with the Tab key."""

import re

import pyotp
import pytest

from equipoise.daemon.console.web.rendering import STATIC, static_file
from equipoise.service import demo
from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Grant
from tests.browser import assert_accessible, browser, follow, page, press, sign_in  # noqa: F401
from tests.daemon.console.roles import EXPECTED
from tests.daemon.console.test_steering import halt
from tests.daemon.console.test_uploads import EXTERNAL, draws
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import PASSWORD, Daemon, kit_list
from tests.service.connectors.conftest import server, study  # noqa: F401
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
        (f"H-{n + 1}", "main", "ab"[n % 2], "xy"[n // 2 % 2], int(n % 3 > 0), 5 + n * 17 % 40, "2020-01-01")
        for n in range(40)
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


def assert_answer_accessible(page, answer, saying):
    """Shows the browser a page that a visitor was given."""

    def serve(route):
        name = route.request.url.partition("?")[0].rpartition("/")[2]
        route.fulfill(
            body=static_file(name) if name in STATIC else answer.text, content_type=STATIC.get(name, "text/html")
        )

    assert saying in answer.says
    page.route("**/*", serve)
    page.goto("http://localhost/")
    assert_accessible(page)
    page.unroute("**/*")


def test_the_pages_of_a_trial_in_trouble(page, api, trial, as_):
    statistician = as_("statistician")
    assert_answer_accessible(page, statistician.fill("upload/kits", kit_list(45)), "5 new kits")
    unblinded = as_("safety").fill("safety-unblind?id=P-1", reason="a report", signature=PASSWORD)
    assert_answer_accessible(page, unblinded, "The blind is broken")
    trial.withdraw("P-2", "moved away")
    assert_answer_accessible(page, as_("site").fill("replace-kit?id=P-2", reason="lost"), "No kit was given")
    trial.pause("a drill")
    assert_answer_accessible(page, statistician.open("resume"), "Paused by")
    trial.end_recruitment("too slow")
    assert_answer_accessible(page, statistician.open("restart"), "Sign and restart")
    halt(api, trial)
    assert_answer_accessible(page, statistician.open("lift-halt"), "Sign and lift")
    assert_answer_accessible(page, as_("site").open("randomize"), "is halted")
    assert_answer_accessible(page, as_("site").open("results"), "You cannot do that")


def test_draws_that_enact_a_verdict_and_the_code_of_a_second_factor(page, api, as_, clock):
    api.start("open", allocation=EXTERNAL | {"binding": True}, stopping=[{"when": "best", "above": 0.9, "then": "win"}])
    assert_answer_accessible(page, as_("statistician").fill("upload/draws", draws(95, 5)), "Sign and import")
    api.accounts.add_user(api.home.owner, "new", [Grant("auditor", "masked")], password=PASSWORD)
    form = as_("new").open("/")
    code = pyotp.TOTP(re.search(r'id="key">(\w+)', form.text)[1]).at(clock())
    as_("new").send(form, code=code, password=PASSWORD)
    assert_answer_accessible(page, Visitor(api.client.app, "new").open("/"), "Give your second factor")


def test_a_connected_redcap_project(page, api, study):
    study.enrol("1", group="nowhere")
    study.poll()
    api.add("manager", "coordinator", trial=study.trial.id)
    answer = Visitor(api.client.app, "manager").open(f"/trials/{study.trial.id}/redcap")
    assert_answer_accessible(page, answer, "nowhere")
