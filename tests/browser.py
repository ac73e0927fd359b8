"""A headless Chromium, the system's own. A test module imports both fixtures, and asks for `page`."""

import shutil
from importlib.util import find_spec

import pytest

from tests.databases import missing


@pytest.fixture(scope="module")
def browser():
    """Ends with its module, since Playwright holds the thread's event loop for as long as it runs."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("Chromium is not installed")
    if find_spec("playwright") is None:
        missing("Playwright is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


def press(page, name, role="button"):
    """Click something that leads to another page, and wait for that page."""
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def follow(page, name):
    press(page, name, "link")


def sign_in(page, url, name, password):
    page.goto(f"{url}/sign-in")
    page.get_by_label("Account name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def accessibility_faults(page):
    """What axe-core finds, under all of its default rules."""
    if find_spec("axe_playwright_python") is None:
        missing("axe-playwright-python is not installed")
    from axe_playwright_python.sync_playwright import Axe

    violations = Axe().run(page).response["violations"]
    return [f"{fault['id']} {node['html']:.200}" for fault in violations for node in fault["nodes"]]


def unreachable(page):
    """The visible controls that the Tab key never stops at, or stops at with no outline. Arrows move among radios."""
    count = page.evaluate("""() => {
        const controls = [...document.querySelectorAll("a[href], button, input, select, textarea, summary")];
        window.unvisited = controls.filter((control) => control.checkVisibility());
        addEventListener("focusin", ({ target }) => {
            if (getComputedStyle(target).outlineStyle === "none") return;
            const inItsGroup = (control) => control.type === "radio" && control.name === target.name;
            unvisited = unvisited.filter((control) => control !== target && !inItsGroup(control));
        });
        return unvisited.length;
    }""")
    for _ in range(count // 5 + 8):  # a table or a date takes stops of its own
        for _ in range(5):
            page.keyboard.press("Tab")
        if not (left := page.evaluate("unvisited.map((control) => control.outerHTML)")):
            break
    return left


def assert_accessible(page):
    assert accessibility_faults(page) == [], page.url
    assert unreachable(page) == [], page.url
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320, page.url
    page.set_viewport_size({"width": 1100, "height": 900})


@pytest.fixture
def page(browser):
    """A fresh profile. `page.problems` gathers script errors and breaches of the content security policy."""
    context = browser.new_context(viewport={"width": 1100, "height": 900})
    page = context.new_page()
    page.set_default_timeout(15_000)
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("console", lambda said: "Content Security Policy" in said.text and page.problems.append(said.text))
    yield page
    context.close()
