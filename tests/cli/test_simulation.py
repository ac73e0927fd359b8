import re
from pathlib import Path

import pytest

from tests.trials import EXAMPLES

FOUR_ARMS = (EXAMPLES / "four-arm.toml", "--scenarios", EXAMPLES / "four-arm.scenarios.toml")


def test_a_simulation_needs_no_home_and_its_seed_repeats_it(cli, tmp_path):
    found = cli.json("simulate --reps 200 --workers 1", *FOUR_ARMS)
    assert found == cli.json(f"simulate --reps 200 --workers 1 --seed {found['seed']}", *FOUR_ARMS)
    assert "numpy" in found["versions"]
    staircase = found["results"][1]
    assert (staircase["design"], staircase["scenario"], staircase["reps"]) == ("four-arm", "staircase", 200)
    arms = staircase["arms"]
    assert sum(arm["mean_participants"] for arm in arms.values()) == pytest.approx(staircase["mean_participants"])
    assert sum(arm["prob_win"] for arm in arms.values()) == pytest.approx(staircase["prob_win"])
    assert arms["A"]["prob_dropped"] > 0.5 > arms["D"]["prob_dropped"]
    assert not list(tmp_path.iterdir())


def test_a_report_compares_with_equal_randomization(cli):
    shown = cli("simulate --reps 50 --seed 77113 --workers 1 --report s.html", *FOUR_ARMS).out
    assert "four-arm-equal under staircase: 50 trials" in shown
    assert "True rate of response" in shown
    assert "77113" in Path("s.html").read_text()


def test_a_refusal_names_the_design_that_is_wrong(cli):
    Path("bad.toml").write_text('id = "bad"')
    assert "bad.toml: the design has" in cli.refusal("simulate bad.toml", *FOUR_ARMS)
    assert "reps" in cli.refusal("simulate --reps 0", *FOUR_ARMS)


def test_a_calibrated_threshold_is_printed_as_a_line_of_the_design(cli):
    words = "calibrate --alpha 0.05 --reps 400 --seed 1 --workers 1"
    shown = cli(words, *FOUR_ARMS, status=1).out  # this design does not hold its error under drift
    assert "response +0.1 (line)" in shown
    [line] = re.findall(r"^  (above = .*)$", shown, re.MULTILINE)
    Path("d.toml").write_text(FOUR_ARMS[0].read_text().replace("above = 0.99", line))
    null = cli.json("simulate d.toml --reps 1000 --seed 2 --workers 1", *FOUR_ARMS[1:])["results"][0]
    assert null["prob_win"] == pytest.approx(0.05, abs=0.035)


def test_a_finished_trial_is_analysed(cli):
    cli.start("thompson")
    for number in range(1, 5):
        cli(f"randomize thompson P-{number} --site main")
        cli(f"outcome thompson P-{number} response={number % 2}")
    cli.refusal("analyze thompson")
    cli("trial close thompson")
    words = "analyze thompson --reps 200 --seed 5 --workers 1"
    found, shown = cli.json(words), cli(words).out
    assert (found["participants"], found["provisional"], found["randomization_test"]["reps"]) == (4, False, 200)
    said = [*found["notes"], *found["randomization_test"]["assumptions"], found["arms"]["A"]["aipw"]["why_not"]]
    assert [text for text in said if text and text not in shown] == []
    assert "P(best)" in shown


def test_the_output_says_which_accuracy_ran(cli):
    assert "a simulation's accuracy" in cli("simulate --reps 5 --workers 1", *FOUR_ARMS).out
    assert cli.json("simulate --reps 5 --workers 1 --exact", *FOUR_ARMS)["exact"] is True


def test_calibration_exits_with_one_when_drift_breaks_the_error(cli):
    Path("s.toml").write_text("[null]\ntruth.response = { A = 0.25, B = 0.25 }")
    rule = '[[stopping]]\nwhen = "beats_value"\nvalue = 0.25\nabove = 0.9\nthen = "win"\nat = "final"\n'
    text = (EXAMPLES / "thompson.toml").read_text().replace("update_every = 1", "update_every = 100\nbinding = true")
    Path("d.toml").write_text(f"{text}\n{rule}")
    shown = cli("calibrate d.toml --scenarios s.toml --alpha 0.05 --reps 200 --seed 1 --workers 1", status=1).out
    assert "The type I error does not hold" in shown
