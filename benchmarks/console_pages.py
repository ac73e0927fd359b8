"""How long each page of the console takes, from a real daemon, on a trial of 20,000 participants at 466 sites.

python -m benchmarks.console_pages [--participants N] [--home FOLDER] [--rounds N] [--only TEXT]

Each page has 300 ms. Downloads are timed once, and have no limit. A --home is built if it is new, and kept.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

import equipoise
from benchmarks.trials import enrol, large_design
from equipoise.daemon.console.pages import PAGES
from equipoise.design import checked_design
from equipoise.service.accounts import Accounts
from equipoise.service.nightly import run_nightly
from equipoise.service.permissions import SITE_ROLES, UNBLINDED_ROLES, Action, Grant

BUDGET_MS = 300
SETTLING_SECONDS = 8
"""For the daemon to make the kept states that past looks and replays start from."""
TRIAL, PASSWORD = "large", "a password for timing"
ACCOUNTS = {"blinded": ("site", "coordinator"), "unblinded": UNBLINDED_ROLES}
SITES = [f"hospital-{number:03d}" for number in range(1, 467)]
DOWNLOADS = ("/audit/report", "/audit/bundle", "/audit/table")


def build(folder, participants):
    """Kit-masked, over two years, with an account at each site. The last 2% have no outcomes yet."""
    document = large_design(participants + 1000).document()
    document["allocation"]["binding"] = False
    stopping = [{"when": "best", "below": 0.2, "then": "drop", "looks": [participants // 2]}]
    changes = {"id": TRIAL, "sites": SITES, "masking": "kit", "strata": {"severity": ["mild", "severe"]}}
    design = checked_design(document | changes | {"stopping": stopping})
    now = datetime.now(UTC) - timedelta(days=740)
    with equipoise.open_home(folder, clock=lambda: now) as home:
        trial = home.start_trial(design)
        shelves = [(arm, site) for site in SITES for arm in design.arms] * (15 + 3 * participants // 2 // len(SITES))
        kits = (f"K{number:07d},{arm},{site}" for number, (arm, site) in enumerate(shelves))
        trial.import_kits("\n".join(["code,arm,site", *kits]).encode())
        for batch in range(50):
            enrol(home, trial, participants // 50, with_outcomes=batch < 49, seed=batch)
            now += timedelta(days=14)
        accounts = Accounts(home)
        for name, roles in ACCOUNTS.items():
            grants = [Grant("admin"), *(Grant(role, TRIAL, tuple(SITES) * (role in SITE_ROLES)) for role in roles)]
            accounts.add_user(home.owner, name, grants, full_name=name, password=PASSWORD, waive_second_factor=True)
        accounts.create_token(home.owner, "blinded")
        for site in SITES:
            accounts.add_user(home.owner, f"nurse-{site}", [Grant("site", TRIAL, (site,))])
    with equipoise.open_home(folder) as home:
        run_nightly(home)


def addresses(folder):
    """Every page, at its most costly: the last participant, the last look, a filter that finds nothing."""
    with equipoise.open_home(folder) as home:
        status, token = home.trial(TRIAL).status(), Accounts(home).tokens(home.owner)[0].id
        last = home.trial(TRIAL).participants().participants[0].participant
    queries = {
        "/randomize/review": [f"participant=new&site={SITES[0]}&strata.severity=mild"],
        "/look-up": [f"number={last}"],
        "/participants": ["", "q=77&page=3"],
        "/results": ["", f"as_of={status.last_look or 1}"],
        "/log": ["", "actor=nobody"],
        "/verdict": ["id=1"] if status.verdicts else [],
        "/account/revoke-token": [f"id={token}"],
        "/arms": [""],
        "/analysis/report": [],  # the trial is still recruiting
    }
    usual = [f"id={last}&site={SITES[0]}&name=nurse-{SITES[0]}&role=site&trial={TRIAL}&in={TRIAL}"]
    for page in PAGES:
        short = page.path.removeprefix("/trials/{trial}")
        for query in queries.get(short, [""] if short == "/due" else usual):
            name = f"{short or '(the trial)'} {query if len(queries.get(short, ())) > 1 else ''}"
            blinded = not isinstance(page.permission, Action) or {"site", "admin"} & set(page.permission.roles)
            yield "blinded" if blinded else "unblinded", name.strip(), f"{page.path.format(trial=TRIAL)}?{query}"


@contextmanager
def serving(folder):
    """Gives the daemon's address."""
    command = [sys.executable, "-m", "equipoise", "serve", "--home", folder, "--port", "0"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log, stdout=log) as daemon:
        try:
            while not (port := re.search(r'"port": ?(\d+)', Path(log.name).read_text())):
                if daemon.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.05)
            while not httpx.get(f"http://127.0.0.1:{port[1]}/readyz", trust_env=False).is_success:
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port[1]}"
        finally:
            daemon.terminate()


def send(client, address, **fields):
    """A form's POST alone, in milliseconds."""
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get(address).text)[1]
    return timed(lambda: client.post(address, data={"csrf": csrf, **fields}))


def timed(request):
    started = time.perf_counter()
    response = request()
    if response.status_code >= 400:
        sys.exit(f"{response.url} answered {response.status_code}")
    return 1000 * (time.perf_counter() - started)


def measure(folder, rounds, only):
    chosen = [page for page in addresses(folder) if re.search(only, page[1])]
    slow = []
    with serving(folder) as url, httpx.Client(base_url=url, timeout=300, trust_env=False) as client:

        def report(name, times):
            print(f"{name:42} {times[0]:8.0f} {statistics.median(times):8.0f}", flush=True)
            if statistics.median(times) > BUDGET_MS and name not in DOWNLOADS:
                slow.append(name)

        time.sleep(SETTLING_SECONDS)
        print(f"{'page, in ms':42} {'first':>8} {'median':>8}")
        for account in ("unblinded", "blinded"):
            report("signing in", [send(client, "/sign-in", name=account, password=PASSWORD)])
            for name, address in (page[1:] for page in chosen if page[0] == account):
                times = range(1 if name in DOWNLOADS else rounds)
                report(name, [timed(lambda address=address: client.get(address)) for _ in times])
        review = f"/trials/{TRIAL}/randomize/review?site={SITES[0]}&strata.severity=mild&participant=T-"
        report("randomizing", [send(client, f"{review}{time.time_ns()}") for _ in range(rounds)])
    print(f"Over {BUDGET_MS} ms: {', '.join(slow) or 'none'}")
    return bool(slow)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--participants", type=int, default=20_000)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a pattern that the pages' names must match")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.home or Path(scratch) / "home"
        if not folder.exists():
            build(folder, given.participants)
        return measure(folder, given.rounds, given.only)


if __name__ == "__main__":
    sys.exit(main())
