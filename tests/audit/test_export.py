import csv
import io
import json
import re
import shutil
import subprocess

import pytest

from equipoise.audit.export import as_text, header
from equipoise.errors import Conflict, Forbidden, NotFound, Refused
from equipoise.files import output_file
from equipoise.service.permissions import Caller, Grant
from tests.audit.rules import FIXED
from tests.designs import OUTCOMES, kind_of_design
from tests.trials import ROOT, behind_the_guards, design, import_counts, records, run


def table(trial, as_of=None):
    file = io.BytesIO()
    trial.export_csv(file, as_of)
    return {row["participant"]: row for row in csv.DictReader(io.StringIO(file.getvalue().decode(), newline=""))}


def cells(row, *names):
    return [row[name] for name in names]


def test_a_row_has_every_arms_chance_and_its_place_in_the_log(home):
    trial = home.start_trial(design())
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    drawn = trial.randomize("P1", "main")
    rows, log = table(trial), records(home, trial)
    assert cells(rows["P1"], "arm", "prob_A", "prob_B") == [drawn.arm, "0.833333333", "0.166666667"]
    assert rows["P1"]["prob_assigned"] == rows["P1"][f"prob_{drawn.arm}"]
    assert cells(rows["P1"], "randomized_at", "receipt", "seq") == [
        "2027-01-04T09:00:00Z",
        drawn.receipt,
        str(len(log)),
    ]
    assert cells(rows["H-B-1"], "source", "prob_A", "prob_assigned", "randomized_at") == ["imported", "", "", ""]
    assert cells(rows["H-B-1"], "response", "as_of_seq", "as_of_hash") == ["0", str(len(log)), log[-1][2]]


def test_a_row_has_the_record_as_corrected_or_as_of_an_event(home):
    trial = home.start_trial(kind_of_design("ordinal"))
    trial.randomize("P1", "york", {"sex": "f"}, ["A", "B"])
    trial.record_outcomes("P1", {"change": -2.5, "response": "UNK"})
    then = len(records(home, trial))
    trial.record_outcomes("P1", {"change": 0.1}, "Misread")
    trial.correct_strata("P1", {"sex": "m"}, "Misread")
    trial.withdraw("P1", "Moved")
    names = ("change", "sex", "sex_corrected", "withdrawn", "in_error")
    assert cells(table(trial, then)["P1"], *names) == ["-2.5", "f", "f", "0", "0"]
    assert cells(row := table(trial)["P1"], *names) == ["0.1", "f", "m", "1", "0"]
    assert cells(row, "response", "response_status", "grade", "grade_status") == ["", "missing", "", "pending"]
    assert cells(row, "change_status", "eligible", "prob_C") == ["observed", "A,B", "0.000000000"]
    with pytest.raises(NotFound):
        table(trial, 99)


def test_an_arm_that_was_added_later_had_no_chance(home):
    trial = home.start_trial(design(allocation=FIXED))
    run(trial, 1)
    trial.amend(design(arms=["A", "B", "C"], allocation=FIXED | {"ratio": [1, 1, 1]}), reason="A new arm")
    assert cells(table(trial)["P1"], "prob_A", "prob_B", "prob_C") == ["0.500000000", "0.500000000", "0.000000000"]


@pytest.mark.parametrize(
    ("given", "written"),
    [("=1+1", "'=1+1"), ("@A1", "'@A1"), ("-A1", "'-A1"), ("-1+1", "'-1+1"), ("+1", "'+1"), ("'a", "''a"),
     ("a;=1", "a;'=1"), ("P-1", "P-1"), ("-2", "-2"), (-1e-7, -1e-7)],
)  # fmt: skip
def test_text_stays_text_and_numbers_stay_numbers(given, written):
    assert as_text(given) == written


def test_no_cell_starts_a_formula(home):
    trial = home.start_trial(design(arms=["=a", "@b"], sites=["+s"], strata={"-f": ["-l"]}))
    trial.randomize('=HYPERLINK("x,y")', "+s", {"-f": "-l"})
    (row,) = table(trial).values()
    assert row["participant"] == '\'=HYPERLINK("x,y")'
    assert not [cell for cell in (*row, *row.values()) if cell.startswith(("=", "+", "-", "@"))]


def test_columns_get_names_that_r_and_sas_accept():
    outcome = design().document()["outcomes"]["response"]
    outcomes = dict.fromkeys(["source", "28-day death", "x" * 30, "Guérison"], outcome)
    columns, notes = header(design(arms=["A+", "A-", "安慰剂", "10 mg"], outcomes=outcomes))
    assert [name for name in columns if name.startswith("prob_")][:4] == [f"prob_arm{n}" for n in (1, 2, 3)] + [
        "prob_10_mg"
    ]
    assert [name[:-7] for name in columns if name.endswith("_status")] == [
        "response", "outcome2", "outcome3", "outcome4", "Guerison",
    ]  # fmt: skip
    assert "The column prob_arm2 is for the arm 'A-'." in notes


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_reads_the_table_as_it_is(home, tmp_path):
    trial = home.start_trial(design(arms=["low dose", "high-dose"], outcomes=OUTCOMES))
    import_counts(trial, {"low dose": (1, 1)})
    run(trial, 2, lambda number, arm: {"change": -1.5 * number})
    trial.export_csv(tmp_path / "trial.csv")
    program = (
        'd <- read.csv("trial.csv", check.names = FALSE);'
        "cat(all(names(d) == make.names(names(d), TRUE)),"
        "sum(d$change, na.rm = TRUE), d$prob_low_dose + d$prob_high_dose)"
    )
    done = subprocess.run(["Rscript", "-e", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "TRUE -4.5 NA 1 1", done.stderr


def snippet(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / "auditing.md").read_text(), re.S)[1]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_manuals_r_code_keeps_leading_zeros(home, tmp_path):
    trial = home.start_trial(design(sites=["001"]))
    trial.randomize("007", "001")
    trial.export_csv(tmp_path / "thompson.csv")
    program = snippet("r") + "cat(trial$participant, trial$site, trial$prob_A * 2, format(trial$randomized_at))"
    done = subprocess.run(["Rscript", "-"], input=program, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "007 001 1 2027-01-04 09:00:00", done.stderr


def test_the_manuals_sas_code_lists_the_columns_in_their_order():
    listed = re.search("input (.*?);", snippet("sas"), re.S)[1].split()
    assert [word for word in listed if not word.startswith(":")] == header(design())[0]


def test_covariates_and_a_time_to_event_have_their_columns(home):
    model = {"intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}}
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 90, "assess_every_days": 30, "model": model}
    age = {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}
    trial = home.start_trial(design(outcomes={"death": death}, covariates={"age": age}, allocation={"burn_in": 9}))
    trial.randomize("P1", "main", covariates={"age": 71.5})
    trial.randomize("P2", "main")
    trial.record_outcomes("P1", {"death": 1, "death_days": 45})
    names, rows = ("age", "death", "death_days", "death_status"), table(trial)
    assert (cells(rows["P1"], *names), cells(rows["P2"], *names)) == (
        ["71.5", "1", "45.0", "observed"],
        ["", "", "", "pending"],
    )


def test_the_stan_data_are_those_that_a_look_used(home, tmp_path):
    model = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}}
    trial = home.start_trial(design(outcomes={"response": {"prior": None, "model": model}}))
    import_counts(trial, {"A": (1, 2), "B": (0, 1)})
    trial.look("For the committee")
    look = len(records(home, trial))
    trial.record_outcomes("H-B-1", {"response": 1}, "Misread")
    for as_of, outcomes in ((look, [1, 0, 0]), (None, [1, 0, 1])):
        trial.export_stan(tmp_path / "stan", as_of)
        data = json.loads((tmp_path / "stan" / "data.json").read_text())
        assert (data["arm"], data["y"]) == ([1, 1, 2], outcomes)
    assert "bernoulli_logit" in (tmp_path / "stan" / "model.stan").read_text()
    with pytest.raises(Conflict, match="no regression model"):
        home.start_trial(design(id="conjugate")).export_stan(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_file_is_private_and_a_failed_export_leaves_the_old_one(home, tmp_path):
    trial, folder = home.start_trial(design()), tmp_path / "out"
    folder.mkdir()
    run(trial, 2)
    path = folder / "trial.csv"
    assert trial.export_csv(path).participants == 2
    assert path.stat().st_mode & 0o777 == 0o600
    before = path.read_bytes()
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = replace(body, 'P1', 'P9')")
    with pytest.raises(Conflict, match="damaged at event 3"):
        trial.export_csv(path)
    assert (list(folder.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize("name", ["", "absent/trial.csv"])
def test_a_place_that_cannot_be_written_is_refused(tmp_path, name):
    with pytest.raises(Refused, match="Cannot write"), output_file(tmp_path / name):
        pass


@pytest.mark.parametrize("role", ["site", "pharmacist", "coordinator", "committee"])
def test_other_roles_can_neither_export_nor_learn_anything(home, tmp_path, role):
    run(home.start_trial(design()), 1)
    trial = home.trial("thompson", Caller(role, "api", (Grant(role, "thompson", ("main",)),)))
    attempts = [lambda: trial.export_csv(tmp_path / "out"), lambda: trial.export_bundle(tmp_path / "out")]
    if role != "committee":
        attempts += trial.audit_report, trial.events, trial.weights_over_time, lambda: trial.replay_corrected("P1")
    for attempt in attempts:
        with pytest.raises(Forbidden):
            attempt()
    assert not (tmp_path / "out").exists()
