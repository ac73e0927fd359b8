"""What the committee and the statistician read."""

import base64
import re
from xml.etree import ElementTree

import pytest

from tests.daemon.serving import ARMS, enrolment, masked
from tests.designs import KINDS, VALUES, kind_of_design
from tests.trials import csv


def test_results_put_each_probability_under_its_own_name(api, as_):
    """Beta(2, 1) against Beta(1, 2): P(best) is 5/6, and P(rate > 1/2) is 3/4."""
    rule = {"rule": "threshold", "threshold": 0.5, "fallback": {"below": 0.01, "use": "equal"}}
    trial = api.start("open", allocation=rule)
    rows = [("H-1", "leeds", "1", ARMS[0], 1), ("H-2", "leeds", "1", ARMS[1], 0)]
    trial.import_history(csv(("participant", "site", "stage", "arm", "response"), *rows))
    says = as_("committee").open("results").says
    assert "Posterior mean 95% interval P(best) P(beats 0.5)" in says
    assert f"{ARMS[0]} 66.7% 15.8% to 98.7% 83.3% 75.0%" in says
    # The difference between the two is the sum of two Beta(2, 1) less 1, whose median is 0.358.
    assert re.search(r"Risk difference: -?35\.8 \(.*?\) percentage points", says)
    assert f"{ARMS[0]} 50.0% 2.5% to 97.5% 50.0% 50.0%" in as_("committee").open("results", as_of=1).says


@pytest.mark.parametrize("kind", [*(kind for kind in KINDS if kind != "blocks"), "twenty-arms"])
def test_each_kind_of_design_can_be_read(api, as_, clock, kind):
    many = {"arms": ["A", "B", *(f"arm {n}" for n in range(18))]} if kind not in KINDS else {}
    trial = api.home.start_trial(kind_of_design("ordinal" if many else kind, id="masked", **many))
    assert as_("auditor").open("results").is_success
    for number in range(6):
        trial.randomize(f"P{number}", "main", {"sex": "f"})
        trial.record_outcomes(f"P{number}", {name: values[1] for name, values in VALUES.items()})
        clock.advance(minutes=1)
    for path in ("results", "design", "looks", "log", "progress", "participants", "participant"):
        assert as_("auditor").open(path, id="P5").is_success, path
    says = as_("auditor").open("decision", id="P5").says
    assert "Verified just now" in says and says.count("Holds this ticket") == 1


def with_history(trial, counts):
    rows = [
        (f"{arm}-{n + 1}", "leeds", "1", arm, int(n < k)) for arm, (k, total) in counts.items() for n in range(total)
    ]
    trial.import_history(csv(("participant", "site", "stage", "arm", "response"), *rows))


def test_each_rule_is_shown_against_its_bound_over_the_looks(api, as_):
    """Beta(2, 1) against Beta(1, 2) gives P(best) = 5/6, and Beta(2, 1) against Beta(2, 1) gives 1/2."""
    stopping = [{"when": "best", "above": 0.8, "then": "win"}]
    trial = api.start("open", arms=["A", "B"], allocation={"binding": False, "update_every": 100}, stopping=stopping)
    with_history(trial, {"A": (1, 1), "B": (0, 1)})
    trial.look("a meeting")
    trial.record_outcomes("B-1", {"response": 1}, "misread")
    page = as_("committee").open("results")
    assert "The probability was 83.33% for A, against a bound of 80.00%." in page.says
    assert "which are not a look 2 80.00% 50.00% 50.00%" in page.says
    assert "Look of 4 Jan 2027 2 80.00% 83.33% Past the bound 16.67%" in page.says
    bound, first, second = (
        float(line["points"].split()[-1].split(",")[1]) for line in page.document.having("points")[-3:]
    )
    assert first < bound < 50 < second and first + second == pytest.approx(100)


def test_past_looks_and_decisions_are_shown_under_the_design_of_their_time(api, as_):
    toxicity = {"type": "binary", "better": "lower", "follow_up_days": 0, "prior": {"alpha": 1, "beta": 1}}
    utility = {"population": "Everyone", "weights": {"response": 10, "toxicity": -10}, "prior": {"alpha": 0.25}}
    outcomes = {"response": {"if_missing": 0}, "toxicity": toxicity | {"if_missing": 1}}
    trial = api.start("open", outcomes=outcomes, utility=utility, allocation={"target": "utility"})
    for participant in ("P-1", "P-2", "P-3"):
        trial.randomize(**enrolment(participant))
        trial.record_outcomes(participant, {"response": 1, "toxicity": 0})
    look, auditor = trial.status().last_look, as_("auditor")
    pages = [("results", {"as_of": look}), ("closed-report", {"as_of": look}), ("decision", {"id": "P-3"})]
    before = [auditor.open(path, **query).says for path, query in pages]
    flipped = {"toxicity": toxicity, "response": {"better": "lower"}}
    trial.amend(masked("open", outcomes=flipped, allocation={"target": "response"}), reason="a new question")
    assert [auditor.open(path, **query).says for path, query in pages] == before
    assert "Utility the target" in before[0] and "Response higher is better" in before[0]
    assert "Response the target; lower is better" in auditor.open("results").says


def test_a_survival_model_is_entered_by_its_two_values_and_shown_by_subgroup(api, as_, clock):
    model = {"intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}, "adjust": {"stage": 1}}
    model |= {"subgroups": {"by": "stage", "sd": 0.5}, "time": {"participants": 2, "sd": 0.1}}
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 90, "assess_every_days": 1, "model": model}
    rule = {"target": "death", "burn_in": 4, "block_sizes": [2], "update_every": 100}
    trial = api.start("open", control=ARMS[1], outcomes={"response": None, "death": death}, allocation=rule)
    for number in range(4):
        trial.randomize(f"P-{number}", "leeds", {"stage": "12"[number % 2]})
    clock.advance(days=60)
    nurse = as_("site")
    half = nurse.fill("participant/outcomes?id=P-0", **{"values.death": "1"})
    assert half.document.invalid == {"values.death_days"}
    record = nurse.send(half, **{"values.death_days": "45"})
    assert "Death Yes Death (days observed) 45 days" in record.says
    for page in (half, record, nurse.open("participants")):
        assert "Death (days observed)" in page.says and "Death_days" not in page.says
    trial.record_outcomes("P-3", {"death": 0, "death_days": 60})
    page = as_("committee").open("results")
    assert "Death the target; a longer time to it is better" in page.says
    assert "Subgroup: stage 2" in page.says and f"Hazard ratio against {ARMS[1]}" in page.says
    plots = [
        base64.b64decode(tag["src"].partition(",")[2]) for tag in page.document.having("src") if "base64" in tag["src"]
    ]
    assert [ElementTree.fromstring(plot).get("aria-label").split()[1] for plot in plots] == ["plot", "fitted", "arm's"]
    trial.randomize(**enrolment("P-4"))
    assert "in the subgroup 1" in as_("auditor").open("decision", id="P-4").says


def test_the_logs_account_filter_ignores_letter_case(api, trial, as_):
    as_("coordinator").fill("pause", reason="a drill")
    assert "a drill" in as_("auditor").open("log", actor="COORDINATOR").says


def test_the_final_analysis_is_run_and_downloaded_once_recruitment_has_ended(api, as_):
    """Beta(2, 1) has the mean 2/3, and beats Beta(1, 2) with probability 5/6."""
    trial, committee = api.start("open", arms=["A", "B"]), as_("committee")
    with_history(trial, {"A": (1, 1), "B": (0, 1)})
    assert committee.open("analysis", run=1).status_code == 409
    trial.end_recruitment("no funds")
    assert "Provisional." in committee.open("analysis", run=1).says
    trial.close()
    page = committee.open("analysis", run=1)
    says, (link,) = page.says, [tag["href"] for tag in page.document.having("href") if "/report" in tag["href"]]
    assert "0.6667 0.1581 to 0.9874 0.8333" in says and "Provisional" not in says
    report = committee.open(link)
    assert f"The seed is {link.partition('seed=')[2]}," in report.text
    assert "masked-analysis.html" in report.headers["content-disposition"] and "Participant flow" in report.text


def test_the_open_report_can_be_prepared_as_of_a_look_but_not_by_blinded_staff(api, trial, as_, clock):
    trial.look("a meeting")
    look = trial.status().last_look
    clock.advance(days=30)
    trial.randomize(**enrolment("P-3"))
    trial.record_outcomes("P-1", {"response": 1})
    assert f"open-report?as_of={look}" in as_("committee").open("closed-report", as_of=look).text
    then = as_("committee").open("open-report", as_of=look).says
    assert "as of 4 Jan 2027. " in then and "Randomized 2 of" in then and "Outcomes overdue 0" in then
    now = as_("coordinator").open("open-report").says
    assert "as of 3 Feb 2027" in now and "Randomized 3 of" in now and "Outcomes overdue 1" in now
    assert [as_("coordinator").open("open-report", as_of=seq).status_code for seq in (look, 999)] == [403, 403]
