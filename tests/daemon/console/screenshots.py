"""Take the manual's pictures of the console from the demo: python -m tests.daemon.console.screenshots"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from equipoise.service import demo
from tests.browser import follow, press, sign_in
from tests.daemon.serving import Daemon
from tests.trials import ROOT

IMAGES = ROOT / "docs" / "images"


def take(browser, url, passwords):
    phone = browser.new_page(viewport={"width": 390, "height": 900})
    sign_in(phone, url, "nurse-leeds", passwords["nurse-leeds"])
    phone.get_by_label("Participant id").fill("P-181")
    phone.get_by_label("severe").check()
    press(phone, "Continue")
    press(phone, "Randomize now")
    phone.screenshot(path=IMAGES / "randomize.png")

    desk = browser.new_page(viewport={"width": 1200, "height": 900})
    sign_in(desk, url, "committee", passwords["committee"])
    follow(desk, "Results")
    desk.screenshot(path=IMAGES / "committee.png")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        demo.populate(folder)
        with demo.open_demo_home(folder) as home, Daemon(folder) as daemon, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            take(browser, daemon.wait().url, demo.add_accounts(home))
