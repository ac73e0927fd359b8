"""A made-up trial, which is run through the real store on a simulated clock that ends at the present time."""

import heapq
import random
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import resources
from pathlib import Path

from equipoise.design import Design, parse_design
from equipoise.errors import Conflict
from equipoise.service.accounts import Accounts
from equipoise.service.home import Home, open_home
from equipoise.service.permissions import Grant
from equipoise.service.store.clock import Clock
from equipoise.service.trial import Trial

TRIAL = "demo"
PARTICIPANTS = 180
BETWEEN_ARRIVALS = timedelta(hours=30)
KITS_PER_SHELF = 100
TRUE_RATES = {
    "response": {"placebo": 0.3, "low-dose": 0.5, "high-dose": 0.7},
    "toxicity": {"placebo": 0.05, "low-dose": 0.1, "high-dose": 0.75},
}
ACCOUNTS = {
    "nurse-leeds": Grant("site", TRIAL, ("leeds",)),
    "pharmacist-leeds": Grant("pharmacist", TRIAL, ("leeds",)),
    "coordinator": Grant("coordinator", TRIAL),
    "statistician": Grant("statistician", TRIAL),
    "committee": Grant("committee", TRIAL),
    "auditor": Grant("auditor", TRIAL),
    "safety": Grant("safety", TRIAL),
    "admin": Grant("admin"),
}


@dataclass(frozen=True)
class Demo:
    """What the demo made. The participant `corrected` had an outcome corrected, and `latest` was randomized last."""

    participants: int
    days: int
    corrected: str
    latest: str


def open_demo_home(folder: Path, clock: Clock | None = None, interface: str = "demo") -> Home:
    """Open the home on the folder's own SQLite file, whatever database the environment names."""
    return open_home(
        folder, database_url=f"sqlite:///{folder.absolute() / 'ledger.db'}", clock=clock, interface=interface
    )


def design_text() -> str:
    return (resources.files(__package__) / "demo.toml").read_text(encoding="utf-8")


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def populate(folder: Path) -> Demo:
    """Start the trial in a new home, and leave it recruiting, with outcomes due and overdue.

    The high dose is so toxic that the safety rule's verdict is almost certain to be waiting.
    """
    if not is_vacant(folder):
        raise Conflict(f"{folder} is not empty. The demo needs a new or an empty folder.")
    design = parse_design(design_text())
    rng, ids = random.Random(), [f"P-{number:03d}" for number in range(1, PARTICIPANTS + 1)]
    start = now = datetime.now(UTC) - PARTICIPANTS * BETWEEN_ARRIVALS - timedelta(hours=2)
    reports: list[tuple[datetime, str, str, int]] = []
    with open_demo_home(folder, lambda: now) as home:
        trial = home.start_trial(design)
        for site in design.sites:
            trial.set_site_zone(site, "Europe/London")
        arm_of_kit = _stock_kits(trial, design, rng)
        for number, participant in enumerate(ids, 1):
            arrival = start + number * BETWEEN_ARRIVALS
            while reports and reports[0][0] < arrival:
                now, reported, name, value = heapq.heappop(reports)
                trial.record_outcomes(reported, {name: value})
            now = arrival
            site, severity = rng.choice(design.sites), rng.choice(design.strata["severity"])
            arm = arm_of_kit[trial.randomize(participant, site, {"severity": severity}).kit or ""]
            for name, outcome in design.outcomes.items():
                lag = 90 if number % 23 == 0 else rng.uniform(0, 6)  # a few forms come months late
                due = now + timedelta(days=outcome.follow_up_days + lag)
                heapq.heappush(reports, (due, participant, name, int(rng.random() < TRUE_RATES[name][arm])))
            if number == PARTICIPANTS * 2 // 3:
                _correct_response(trial, ids[11])
    return Demo(PARTICIPANTS, (now - start).days, ids[11], ids[-1])


def add_accounts(home: Home) -> dict[str, str]:
    """Add an account for each role, with no second factor. Returns each one's fresh password."""
    accounts, passwords = Accounts(home), {name: secrets.token_urlsafe(12) for name in ACCOUNTS}
    for name, grant in ACCOUNTS.items():
        accounts.add_user(
            home.owner, name, [grant], full_name=f"Demo {name}", password=passwords[name], waive_second_factor=True
        )
    return passwords


def _stock_kits(trial: Trial, design: Design, rng: random.Random) -> dict[str, str]:
    """Import kits, and return each code's arm. Codes and lots are random, and one lot expires soon."""
    shelves = [(arm, site) for arm in design.arms for site in design.sites] * KITS_PER_SHELF
    codes = [f"K{number}" for number in rng.sample(range(10_000, 100_000), len(shelves))]
    kits = sorted(zip(codes, shelves, strict=True))
    today = datetime.now(UTC).date()
    lots = [f"LOT-1,{today + timedelta(days=20)}", *[f"LOT-2,{today + timedelta(days=700)}"] * 9]
    rows = (f"{code},{arm},{site},{rng.choice(lots)}" for code, (arm, site) in kits)
    trial.import_kits("\n".join(["code,arm,site,lot,expiry", *rows]).encode())
    return {code: arm for code, (arm, _) in kits}


def _correct_response(trial: Trial, participant: str) -> None:
    recorded = trial.participant(participant).outcomes["response"].value
    trial.record_outcomes(participant, {"response": int(not recorded)}, "The monitor found a transcription error")
