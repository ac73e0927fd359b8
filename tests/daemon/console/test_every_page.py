"""Every page, with every role."""

import re
from itertools import pairwise
from urllib.parse import unquote

import pytest

from equipoise.daemon.console.pages import PAGES
from equipoise.service.permissions import ROLES
from tests.daemon.console.roles import EXPECTED
from tests.daemon.console.visitors import TRIAL, Visitor
from tests.daemon.serving import ARMS, enrolment
from tests.daemon.twins import assert_twins_look_alike
from tests.trials import records

MARKUP = "<b id=x>'\"/..&?#%41"
FORMS = [page.path.format(trial="masked") for page in PAGES if "POST" in page.methods]
BLINDED = {"site", "coordinator", "admin"}


def visit(api, visitor, role, path, participant=MARKUP):
    query = {"id": participant, "number": participant, "site": "leeds", "name": "auditor", "role": "auditor"}
    query |= {"in": "masked", "flag": "withdrawn"}
    if path.endswith("review"):
        query |= {"participant": f"new{MARKUP}", "strata.stage": "1"}
    elif path.endswith("verdict"):
        query["id"] = 1
    elif path.endswith(("arms", "details")):
        query = {}
    elif path.endswith("revoke-token"):
        query["id"] = api.accounts.tokens(api.home.owner, role)[0].id
    return visitor.open(path, **query)


@pytest.fixture
def trial(api):
    """With a verdict waiting, and markup wherever a user can put it."""
    stopping = [{"when": "best", "above": 0.6, "then": "win"}]
    trial = api.start(title=MARKUP, allocation={"binding": False}, stopping=stopping)
    trial.add_site(MARKUP)
    trial.randomize(**enrolment(MARKUP))
    trial.record_outcomes(MARKUP, {"response": 1})
    trial.withdraw(MARKUP, MARKUP)
    trial.look(MARKUP)
    return trial


def test_every_page_has_a_stated_expectation(api):
    mounted = {route.path for route in api.client.app.routes if not getattr(route, "include_in_schema", True)}
    assert {path.replace("{trial}", "masked") for path in mounted} == {*EXPECTED, "/static/{name}"}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_gets_its_own_pages_and_each_is_guarded_and_labelled(api, trial, as_, role):
    before = records(api.home, trial)
    for path, roles in EXPECTED.items():
        page = visit(api, as_(role), role, path)
        allowed = 409 if path.endswith("analysis/report") else 200  # the trial is still recruiting
        assert page.status_code == (allowed if role in roles else 403), path
        assert page.headers["cache-control"] == "no-store"
        policy = page.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|\*|http|data:", policy.replace("img-src 'self' data:", ""))
        if role in BLINDED:
            assert not [arm for arm in ARMS if arm in page.text], path
        if page.says and "content-disposition" not in page.headers:
            assert_sound_markup(page)
            if any(arm in page.says for arm in ARMS):
                assert 'class="banner"' in page.text, path
            if role in BLINDED:
                assert 'class="banner"' not in page.text, path
    assert records(api.home, trial) == before


def assert_sound_markup(page):
    tags = page.document.tags
    ids = [given["id"] for given in page.document.having("id")]
    assert "x" not in ids and "b" not in dict(tags) and len(ids) == len(set(ids)), page.url
    for tag, given in tags:
        assert tag != "style" and (tag != "script" or "src" in given)
        assert not [name for name in given if name == "style" or name.startswith("on")]
        assert all(re.match("/[^/]|/$|#", given[name]) for name in ("href", "src", "action") if name in given)
    labelled = {given["for"] for given in page.document.having("for")}
    for before, (tag, given) in pairwise(tags):
        if tag in ("input", "select", "textarea") and given.get("type") != "hidden":
            assert given.get("id") in labelled or before[0] == "label", (page.url, given)


def test_markup_is_shown_as_it_was_typed(api, trial, as_):
    for path in ("participants", "participant", "sites", "log", "decision", "look-up"):
        assert MARKUP in visit(api, as_("statistician"), "statistician", f"{TRIAL}/{path}").says
    assert "<b id=x>" in as_("auditor").open("log", type="ParticipantFlagged").says.partition("reason:")[2]


def test_a_stranger_is_sent_to_sign_in(api, trial):
    stranger = Visitor(api.client.app)
    for path in EXPECTED:
        assert stranger.open(path).url.path == "/sign-in"
    for path in set(FORMS) - {"/sign-in", "/sign-out"}:
        assert stranger.client.post(path).url.params["why"] == "unsaved"


def test_no_form_is_taken_without_its_token_or_from_the_wrong_role(api, trial, as_):
    tokens = {role: as_(role).open("/sign-out").document.fields["csrf"] for role in ROLES}
    for path in FORMS:
        role = min(EXPECTED[path])
        other = next(token for name, token in tokens.items() if name != role)
        for data, headers in (
            ({}, {}),
            ({"csrf": other}, {}),
            ({"csrf": tokens[role]}, {"Sec-Fetch-Site": "cross-site"}),
        ):
            page = as_(role).client.post(path, data=data, headers=headers)
            assert page.status_code == 403 and "another site" in page.text, path
        for role in set(ROLES) - EXPECTED[path]:
            assert "You may not" in as_(role).client.post(path, data={"csrf": tokens[role]}).text, path


def test_the_daemons_log_names_no_unblinded_page(api, trial, as_):
    for path in ("results", "verdict?id=1"):
        assert as_("committee").open(path).is_success
        assert api.log[-1]["route"] == "(unblinded)"


@pytest.mark.parametrize("masking", ["kit", pytest.param("pharmacist", marks=pytest.mark.campaign)])
def test_trials_that_differ_only_in_their_key_look_alike_on_every_page(tmp_path, masking):
    def tour(twin):
        for role in sorted(BLINDED):
            visitor = Visitor(twin.api.client.app, role)
            for path in EXPECTED:
                if role in EXPECTED[path] or role == "coordinator":
                    page = visit(twin.api, visitor, role, path, "P-01")
                    # Alerts that were raised at the same instant are listed in any order.
                    text = " ".join(sorted(page.text.split())) if path.endswith("alerts") else page.text
                    headers = [pair for pair in page.headers.multi_items() if pair[0] != "set-cookie"]
                    twin.see(re.sub(r"\b[0-9a-f]{32}\b", "KEY", f"{page.status_code} {unquote(f'{headers} {text}')}"))

    assert_twins_look_alike(tmp_path, masking, tour)
