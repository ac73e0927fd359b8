"""A trial's life, and its participants', from the command line."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

import equipoise
from equipoise.cli.printing import chance, share
from equipoise.design import KINDS
from tests.trials import EXAMPLES, Clock, csv, design

DESIGNS = sorted(path.stem for path in EXAMPLES.glob("*.toml") if "scenarios" not in path.name)


def edited(example, old, new):
    text = (EXAMPLES / f"{example}.toml").read_text()
    assert old in text
    Path("edited.toml").write_text(text.replace(old, new))
    return "edited.toml"


@pytest.mark.parametrize("example", DESIGNS)
def test_every_example_checks_starts_randomizes_and_audits(cli, example):
    design = cli.json("design check", EXAMPLES / f"{example}.toml")["design"]
    cli.start(example)
    strata = [f"--stratum={factor}={levels[0]}" for factor, levels in design.get("strata", {}).items()]
    cli(f"randomize {example} P-1 --site", design["sites"][0], *strata)
    assert design["title"] in cli(f"status {example}").out
    assert cli(f"replay {example} P-1").out.startswith("Verified.")
    assert cli(f"audit {example}").out.startswith("PASSED.")


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_design_of_each_kind_passes_its_check(cli, kind):
    cli(f"design new d.toml --kind {kind}")
    assert Path("d.toml").read_text() == cli(f"design new --rule {kind}").out
    assert "Allocation" in cli("design check d.toml").out
    assert kind in cli("design new --help").out


def test_a_new_design_overwrites_nothing(cli):
    Path("d.toml").write_text("mine")
    assert "exists" in cli.refusal("design new d.toml")
    assert Path("d.toml").read_text() == "mine"


def test_the_check_prints_the_utility_of_each_combination(cli):
    assert re.search(r"^ +1 +1 +-20$", cli("design check", EXAMPLES / "utility.toml").out, re.MULTILINE)


def test_a_bad_design_is_refused_by_key_and_makes_no_home(cli):
    assert "allocation.threshold" in cli.refusal("trial start", edited("threshold", "= 0.5", "= 50"))
    assert not Path("equipoise-home").exists()


def test_starting_logs_the_documents_and_who_signed(cli):
    Path("protocol.pdf").write_bytes(b"the protocol")
    cli("trial start --document protocol.pdf", EXAMPLES / "thompson.toml")
    [started] = cli.json("events thompson")["events"]
    assert started["data"]["documents"] == {"protocol.pdf": hashlib.sha256(b"the protocol").hexdigest()}
    assert started["actor"]["interface"] == "cli"
    signed = rf'Signed by {started["actor"]["name"]} at .* UTC: "I approve this design and start the trial"'
    assert re.search(signed, cli("events thompson").out)


def test_a_repeat_gets_the_same_answer_and_other_details_are_refused(cli):
    cli.start("thompson")
    first = cli.json("randomize thompson P-1 --site main")
    assert first.keys() == {"participant", "randomized_at", "receipt", "arm"}
    assert cli.json("randomize thompson p-1 --site main") == first
    assert "same answer" in cli("randomize thompson P-1 --site main").out
    cli("site add thompson york")
    cli.refusal("randomize thompson P-1 --site york")


def test_a_masked_trial_shows_an_arm_only_to_those_who_ask_for_it(cli):
    cli.start("utility")
    words = "randomize utility P-1 --site leeds --stratum severity=mild"
    blind = [words, f"{words} --json", "participant list utility", "participant show utility P-1", "trial show utility"]
    shown = "".join(cli(each).out for each in blind)
    assert not re.search("placebo|dose", shown)
    arm, number = cli.json("replay utility P-1")["arm"], cli.json(words)["number"]
    assert f"P-1: number {number}" in shown
    assert f"arm {arm}" in cli(f"look-up utility {number}").out
    assert f"arm {arm}" in cli("participant unblind utility P-1 --reason anaphylaxis").out


def test_eligibility_restricts_the_arms(cli):
    cli("trial start", edited("four-arm", "sites =", 'eligibility = [["B", "D"]]\nsites ='))
    cli("randomize four-arm P-1 --site main --eligible", "D, B")
    assert cli.json("replay four-arm P-1")["available"] == ["B", "D"]


def test_one_response_gives_the_known_probabilities_now_and_as_of_then(cli):
    cli.start("thompson")
    arm = cli.json("randomize thompson P-1 --site main")["arm"]
    cli("outcome thompson P-1 response=1")
    then = cli.json("status thompson")
    assert (then["participants"], then["target"]) == (1, "response")
    found = [then["arms"][arm][key] for key in ("randomized", "observed", "pending", "posterior_mean", "prob_best")]
    assert found == pytest.approx([1, 1, 0, 2 / 3, 2 / 3])
    cli("randomize thompson P-2 --site main")
    assert "needs a reason" in cli.refusal("outcome thompson P-1 response=0")
    cli("outcome thompson P-1 response=0 --reason typo")
    assert cli.json(f"status thompson --as-of {then['seq']}")["arms"] == then["arms"]

    replayed = cli.json("replay thompson P-2 --corrected")
    assert replayed["probabilities"][arm] == pytest.approx(2 / 3)
    assert replayed["corrected"]["probabilities"][arm] == pytest.approx(1 / 3)
    digest = hashlib.sha256(b"draw" + bytes.fromhex(replayed["link"])).digest()
    assert replayed["ticket"] == int.from_bytes(digest, "big") % 10**9
    assert (replayed["verified"], replayed["probability_kind"], replayed["weights"][arm]) == (True, "best", 666_666_667)
    story = cli("replay thompson P-2 --corrected").out
    assert re.search(rf"^  {replayed['arm']} .* <- the ticket$", story, re.MULTILINE)
    assert re.search(rf"^  {arm} +0.666666667 +0.333333333 ", story, re.MULTILINE)


def test_status_labels_its_four_figures_and_a_what_if_changes_nothing(cli):
    cli.start("threshold")
    shown = cli("status threshold").out
    assert re.search(r"Posterior mean .* P\(best\) +P\(beats the threshold 0.5\) +Next weight", shown)
    assert re.search(r"^  A +0.6667 .* 0.8867 +0.6394$", shown, re.MULTILINE)  # 227/256, and that over itself plus 1/2
    other = edited("threshold", "alpha = 8, beta = 4", "alpha = 1, beta = 3")
    assert re.search(
        r"What if.*  A +0.2500 .* 0.1250 +0.2000\n", cli("status threshold --what-if", other).out, re.DOTALL
    )
    assert cli.events("threshold") == 1


def test_a_trial_goes_through_every_state(cli):
    cli.start("thompson")
    cli("randomize thompson P-1 --site main")
    for command, phase in [
        ("pause", "paused"),
        ("resume", "recruiting"),
        ("look", "recruiting"),
        ("end-recruitment", "follow-up"),
        ("close", "closed"),
        ("reopen", "follow-up"),
    ]:
        assert "eason" in cli.refusal(f"trial {command} thompson")
        cli(f"trial {command} thompson --reason minutes")
        assert cli.json("trial list")[0]["phase"] == phase
    assert "follow-up" in cli("trial list").out
    assert cli.json("audit thompson")["ok"]


def test_an_amendment_changes_the_design_or_closes_an_arm(cli):
    cli.start("four-arm")
    assert "--close-arm" in cli.refusal("trial amend four-arm --reason none")
    assert "1200" in cli("trial amend four-arm --reason power", edited("four-arm", "1000", "1200")).out.replace(",", "")
    cli("trial amend four-arm --close-arm C --reason supply")
    assert "1,200" in cli("trial design four-arm").out
    assert [arm["open"] for arm in cli.json("status four-arm")["arms"].values()] == [True, True, False, True]


@pytest.mark.parametrize(("command", "fate"), [("accept", "accepted"), ("overrule", "overruled")])
def test_a_verdict_waits_to_be_decided(cli, command, fate):
    cli("trial start", edited("four-arm", "binding = true", "binding = false"))
    rows = [(f"{arm}{n}", "main", arm, int(arm != "A" and n < 15)) for arm in "ABCD" for n in range(25)]
    Path("h.csv").write_bytes(csv(("participant", "site", "arm", "response"), *rows))
    cli("import history four-arm h.csv")
    cli("randomize four-arm P-1 --site main")
    assert "1. drop A: waiting" in cli("trial verdict list four-arm").out
    cli(f"trial verdict {command} four-arm 1 --reason minutes")
    assert cli.json("trial verdict list four-arm")[0]["fate"] == fate


def test_a_suspended_site_cannot_randomize(cli):
    cli.start("thompson")
    cli("site suspend thompson main --reason inspection")
    assert "suspended" in cli("site list thompson").out
    cli.refusal("randomize thompson P-1 --site main")
    cli("site reinstate thompson main --reason inspected")
    cli("randomize thompson P-1 --site main")
    assert cli.json("site list thompson")["main"]["participants"] == 1


def test_what_happens_to_participants_is_recorded(cli):
    cli.start("utility")
    for participant in ("P-1", "P-2"):
        cli(f"randomize utility {participant} --site york --stratum severity=mild")
    cli("outcome utility P-1 response=yes toxicity=0")
    for words in [
        "withdraw utility P-1",
        "in-error utility P-1",
        "correct-stratum utility P-1 --stratum severity=severe",
        "missing utility P-1 toxicity",
        "retract utility P-1 response",
        "duplicate utility P-2 --same-as P-1",
    ]:
        assert "Receipt" in cli(f"participant {words} --reason notes").out
        assert "Nothing changed" in cli(f"participant {words} --reason notes").out
    record = cli.json("participant show utility P-1")
    assert (record["flags"], record["strata"]) == (["withdrawn", "in_error"], {"severity": "severe"})
    assert [entry["state"] for entry in record["outcomes"].values()] == ["in follow-up", "missing"]
    [latest] = cli.json("participant list utility --site york --limit 1")["participants"]
    assert (latest["participant"], latest["flags"]) == ("P-2", ["duplicate"])
    assert cli.json("participant list utility --due")["total"] == 0


def test_an_assignment_by_hand_is_marked_and_keeps_its_time(cli):
    with equipoise.open_home(clock=Clock(datetime(2020, 1, 1, tzinfo=UTC))) as home:
        home.start_trial(design())
    words = "participant manual thompson P-1 --site main --arm B --reason outage --timezone Europe/London --at"
    assert "write it like 2027-03-04" in cli.refusal(words, "03/04/2020")
    cli(words, "2020-07-01 14:30")
    assert cli.json("replay thompson P-1")["randomized_at"] == "2020-07-01T13:30:00Z"
    assert "not drawn here" in cli("replay thompson P-1").out
    assert cli.json("participant list thompson --overdue")["total"] == 1


def test_kits_are_listed_given_replaced_and_retired(cli):
    cli("trial start", edited("thompson", '"open"', '"kit"'))
    kits = {f"K{n}": "AB"[n % 2] for n in range(10, 18)}
    Path("k.csv").write_bytes(csv(("code", "arm", "site"), *((code, arm, "main") for code, arm in kits.items())))
    cli("import kits thompson k.csv")
    cli("kit retire thompson K10 K11 --condition expired")
    first = cli.json("randomize thompson P-1 --site main")["kit"]
    second = cli.json("kit replace thompson P-1 --reason dropped")["kit"]
    assert first != second
    assert kits[first] == kits[second] == cli.json("look-up thompson P-1")["arm"]
    assert re.search(rf"main +{kits[first]} +1 +0 +0 +2 +1 +low", cli("kit stock thompson").out)


def test_init_sets_up_an_empty_database_for_a_home_that_exists(cli, monkeypatch):
    cli("init")
    monkeypatch.setenv("EQUIPOISE_DATABASE_URL", f"sqlite:///{Path('other.db').absolute()}")
    assert "equipoise init" in cli.refusal("trial list")
    cli("init")
    cli.start("thompson")
    cli("randomize thompson P-1 --site main")
    cli("participant withdraw thompson P-1 --reason moved")
    cli("participant unflag thompson P-1 --flag withdrawn --reason returned")
    assert cli.json("participant show thompson P-1")["flags"] == []


def test_only_a_dry_run_goes_without_a_reason(cli):
    cli.start("four-arm")
    for command in ("trial amend four-arm --close-arm A", "trial end-recruitment four-arm"):
        assert "Nothing was stored" in cli(command, "--dry-run").out
        assert "Give --reason" in cli.refusal(command)
    assert cli.events("four-arm") == 1


def test_a_weight_can_be_shown_as_certain_but_a_probability_cannot():
    assert [chance(p) for p in (0, 1e-12, 0.5, 1)] == ["<0.0001", "<0.0001", "0.5000", ">0.9999"]
    assert [share(w) for w in (0, 1e-9, 0.5, 1)] == ["0.0000", "<0.0001", "0.5000", "1.0000"]
