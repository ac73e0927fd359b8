"""Back, reload, double clicks, two tabs and the idle timer, in Chromium, against a daemon on each database."""

import os
from types import SimpleNamespace

import pytest

from equipoise import open_home
from equipoise.service.accounts import Accounts
from tests.browser import browser, follow, page, press, sign_in  # noqa: F401
from tests.daemon.serving import PASSWORD, Daemon, add_account, kit_list, masked
from tests.trials import facts

# ruff: noqa: F811


@pytest.fixture(scope="module", params=[pytest.param("sqlite", marks=pytest.mark.campaign), "postgres"])
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    url = f"sqlite:///{folder / 'ledger.db'}"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
    with (
        open_home(folder, database_url=url) as home,
        Daemon(folder, os.environ | {"EQUIPOISE_DATABASE_URL": url}) as daemon,
    ):
        trial = home.start_trial(masked(strata={"stage": ["1", "2"], "sex": ["f", "m"]}))
        trial.import_kits(kit_list(60))
        add_account(Accounts(home), home, "site", "site")
        yield SimpleNamespace(url=daemon.wait().url, home=home, trial=trial)


@pytest.fixture
def person(served, page, request):
    """A new participant, whose record is open in the nurse's browser."""
    participant = request.node.originalname[5:45]
    served.trial.randomize(participant, "leeds", {"stage": "1", "sex": "f"})
    sign_in(page, served.url, "site", PASSWORD)
    page.goto(f"{served.url}/trials/masked/participant?id={participant}")
    yield participant
    assert page.problems == []


def says(page):
    return " ".join(page.inner_text("main").split())


def another_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def test_back_and_save_after_a_retraction_says_already_sent(page, served, person):
    follow(page, "Enter or correct outcomes")
    page.get_by_label("Yes").check()
    press(page, "Save outcomes")
    assert "are saved" in says(page)
    served.trial.retract_outcomes(person, ["response"], "someone else's")
    page.reload()
    assert "are saved" not in says(page)
    page.go_back()
    page.get_by_label("Yes").check()
    press(page, "Save outcomes")
    assert "already sent" in says(page) and "Response Due" in says(page) and "are saved" not in says(page)


@pytest.mark.campaign
def test_reloading_a_replacement_shows_the_latest_kit(page, served, person):
    follow(page, "Replace a kit")
    page.get_by_label("Reason").fill("Lost")
    press(page, "Replace the kit")
    later = served.trial.replace_kit(person, "lost again").kit
    page.reload()
    assert page.inner_text("#answer") == later


def test_done_back_and_reload_do_not_show_the_arm_again(page, served, person):
    follow(page, "Unblind in an emergency")
    page.get_by_label("Reason").fill("Collapse")
    page.get_by_label("Your password").fill(PASSWORD)
    press(page, "Sign and show")
    arm = page.inner_text("#answer")
    assert arm == served.trial.replay(person).arm
    follow(page, "Done")
    with pytest.raises(Exception, match="ERR_CACHE_MISS"):  # the browser asks whether to send the form again
        page.go_back()
    page.wait_for_function("location.protocol == 'chrome-error:'")
    page.reload()
    assert "already sent" in says(page) and arm not in page.content()
    assert len(facts(served.home, served.trial, "ParticipantUnblinded")) == 1


def test_two_tabs_correct_two_strata_and_both_stand(page, served, person):
    follow(page, "Correct a stratum")
    other = another_tab(page)
    other.goto(page.url.partition("&once=")[0])
    for tab, factor, level in ((other, "Sex", "m"), (page, "Stage", "2")):
        tab.get_by_role("group", name=factor).get_by_label(level, exact=True).check()
        tab.get_by_label("Reason").fill("Misread")
        press(tab, "Save correction")
    assert "has changed since you opened" in says(page) and "Recorded: m." in says(page)
    press(page, "Save correction")
    assert served.trial.participant(person).strata == {"stage": "2", "sex": "m"}


def test_an_older_tab_signs_out(page, served, person):
    newer = another_tab(page)
    sign_in(newer, served.url, "site", PASSWORD)
    press(page, "Sign out")
    newer.reload()
    assert "You are signed out" in says(page) and newer.inner_text("h1") == "Sign in"


def test_a_double_click_still_shows_the_new_token(page, served, person):
    page.goto(f"{served.url}/account/token")
    page.get_by_label("Your password").fill(PASSWORD)
    with page.expect_navigation():
        page.evaluate("""() => {
            const button = document.querySelector("main form button");
            button.click();
            setTimeout(() => button.click(), 15);
        }""")
    assert Accounts(served.home).authenticate(page.inner_text("#token")).name == "site"


def test_typing_keeps_a_page_open_and_leaving_it_gives_a_warning_first(page, served, person):
    page.clock.install()
    follow(page, "Record a withdrawal")
    for _ in range(2):
        page.clock.fast_forward("10:00")
        with page.expect_response("**/keep-alive"):
            page.get_by_label("Reason").press("x")
        page.wait_for_timeout(200)  # for the page's script to see the answer
    assert page.get_by_label("Reason").input_value() == "xx" and page.is_hidden("#idle")
    page.clock.fast_forward("13:30")
    page.get_by_text("This page will close soon").wait_for()
    with page.expect_navigation():
        page.clock.fast_forward("02:00")
    assert "left alone" in says(page)
