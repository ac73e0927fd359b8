"""What the committee and the statistician read."""

import pytest

from tests.daemon.serving import ARMS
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
