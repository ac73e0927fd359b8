"""Covariates, revisions, kit lots, clock corrections and sites' lists, from the command line."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import equipoise
from equipoise.service import home as homes
from tests.daemon.serving import SURVIVAL
from tests.trials import ROOT, Clock, csv, design, import_counts


def start(clock=None, **changes):
    with equipoise.open_home(clock=clock) as home:
        home.start_trial(design(id="t", **changes))


def test_covariates_and_a_time_to_event_are_recorded_and_a_stale_change_is_refused(cli):
    start(**SURVIVAL)
    assert "age" in cli.refusal("randomize t P-1 --site main --covariate age=710")
    cli("randomize t P-1 --site main --covariate age=71")
    seen = cli.json("participant show t P-1")
    assert seen["covariates"] == {"age": 71}
    assert "not changed" in cli("participant history t P-1").out
    cli(f"participant covariates t P-1 age=17 --reason transposed --revision {seen['revision']}")
    stale = cli.json(f"outcome t P-1 death=1 death_days=0 --revision {seen['revision']}", status=2)
    assert stale["code"] == "stale"
    cli("outcome t P-1 death=1 death_days=0")
    assert "age=17" in cli("participant show t P-1").out
    assert re.search(r"age=17.*transposed.*death=1", cli("participant history t P-1").out, re.DOTALL)


def test_kits_have_lots_and_expiry_and_lead_to_their_holder(cli):
    start(masking="kit")
    rows = [(f"K{n}", "AB"[n % 2], "main", "L7", "2001-01-01" if n < 2 else "2099-01-01") for n in range(10)]
    Path("kits.csv").write_bytes(csv(("code", "arm", "site", "lot", "expiry"), *rows))
    cli("import kits t kits.csv")
    assert re.search(r"A +K0 +L7 +2001-01-01 +no", cli("kit stock t --kits").out)
    kit = cli.json("randomize t P-1 --site main")["kit"]
    arm = "AB"[int(kit[1]) % 2]
    assert "P-1" in cli(f"participant list t --search {kit}").out
    assert cli.json(f"participant unblind t {kit} --for-safety --reason SUSAR")["arm"] == arm
    assert cli.json("participant show t P-1")["flags"] == []
    assert [alert["kind"] for alert in cli.json("alerts list --trial t")] == ["low-stock"]
    assert "no recipient" in cli("alerts list").out

    cli("participant withdraw t P-1 --reason moved")
    assert cli.json("kit replace t P-1 --reason lost", status=2)["code"] == "withdrawn"
    cli("kit replace t P-1 --reason lost --despite-withdrawal")
    assert "replaced" in cli("randomize t P-1 --site main").out
    left = cli.json("kit stock t")[0]["codes"][0]
    cli(f"kit count t --site main {left}")
    assert [code for shelf in cli.json("kit stock t") for code in shelf["codes"]] == [left]
    assert "need kits" in cli("trial show t").out
    assert "--empty" in cli.refusal("kit count t --site main")
    cli("kit count t --site main --empty")
    assert [code for shelf in cli.json("kit stock t") for code in shelf["codes"]] == []

    assert "closed" in cli.refusal("site arms t main")
    cli("trial close t --reason done")
    assert re.search(rf"P-1 +{arm} ", cli("site arms t main").out)


def test_misdated_events_are_corrected_in_a_given_time_zone(cli):
    clock = Clock(datetime(2020, 6, 1, tzinfo=UTC))
    start(clock)
    clock.now = datetime.now(UTC) + timedelta(days=365)
    with equipoise.open_home(clock=clock) as home:
        home.trial("t").randomize("P-1", "main")
    assert "clock" in cli.refusal("randomize t P-2 --site main")
    cli("trial correct-times t --reason clock --timezone Europe/London --at", "2020-07-01 10:00")
    assert cli.json("participant show t P-1")["randomized_at"] == "2020-07-01T09:00:00Z"
    cli("randomize t P-2 --site main")


def test_a_site_gets_its_time_zone_when_it_is_added_or_later(cli):
    start()
    cli("site add t oslo --zone Europe/Oslo")
    cli("site zone t main Europe/London")
    assert cli.json("trial show t")["overview"]["zones"] == {"main": "Europe/London", "oslo": "Europe/Oslo"}


def test_a_trial_of_an_earlier_release_moves_to_the_new_algorithm_once(cli, monkeypatch):
    shutil.copytree(ROOT / "tests/golden/format-1/home", "equipoise-home")
    assert "db upgrade" in cli.refusal("trial list")
    cli("db upgrade")
    monkeypatch.setattr(homes, "open_home", partial(homes.open_home, clock=Clock(datetime(2099, 1, 1, tzinfo=UTC))))
    trial = next(each["id"] for each in cli.json("trial list") if each["phase"] == "recruiting")
    words = f"trial amend {trial} --upgrade-algorithm --reason agreed"
    assert [cli.json(words)["changes"].get("DesignAmended") for _ in range(2)] == [1, None]
    assert cli.json(f"events {trial} --type DesignAmended")["events"][0]["data"]["algorithm"] == 2


def test_a_dry_run_says_what_a_signature_would_do_and_stores_nothing(cli):
    start(arms=["A", "B", "C"], allocation={"binding": False}, stopping=[{"when": "best", "above": 0.9, "then": "win"}])
    with equipoise.open_home() as home:
        import_counts(home.trial("t"), {"A": (19, 20), "B": (1, 20), "C": (1, 20)})
    cli("trial look t --reason asked")
    before = cli.events("t")

    def dry_run(words):
        return " ".join(cli(f"trial {words} --reason minuted --dry-run").out.split())

    assert "Arms that win A" in dry_run("verdict accept t 1")
    assert "Recruitment ends no" in dry_run("verdict overrule t 1")
    assert "Arms that close C" in dry_run("amend t --close-arm C")
    assert "Recruitment ends yes" in dry_run("end-recruitment t")
    assert "Verdicts that lapse 1. win A" in dry_run("close t")
    assert cli.events("t") == before
