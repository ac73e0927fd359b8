"""A sound installation passes, and each planted fault fails."""

import sys

import numpy as np
import pytest

from equipoise.design import design_hash
from equipoise.trial.state.verdicts import VerdictHistory
from equipoise.validation import validate, validation_report
from equipoise.validation.allocating import after_outcomes
from equipoise.validation.stopping import waiting_verdicts
from tests.designs import KINDS, SHARED, kind_of_design
from tests.trials import design


def failures(validation):
    return [(part.title, check.what) for part in validation.sections for check in part.checks if not check.passed]


def test_every_stratum_subset_route_and_rule_is_listed_with_the_versions_and_the_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("EQUIPOISE_DATABASE_URL", f"sqlite:///{tmp_path / 'live.db'}")
    chosen = kind_of_design("best")
    validation = validate(chosen)
    assert (validation.ok, failures(validation), list(tmp_path.iterdir())) == (True, [], [])
    report = validation_report(chosen, validation)
    wanted = ["sex f", "sex m", "york", "only A, B", "Rule 1", "Rule 2", "Masking by kit", "Masking by pharmacist"]
    for text in [*wanted, "emergency unblinding", "after recovery", design_hash(chosen), np.__version__]:
        assert text in report
    verdicts = [check.actual for check in validation.sections[3].checks if "the verdict on" in check.what]
    assert verdicts == ["drop", "none", "win", "none"]


@pytest.mark.campaign
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_design_passes(kind):
    assert failures(validate(kind_of_design(kind))) == []


WIN = {"when": "best", "above": 0.975, "then": "win", "at": "final"}
BEATS = {"when": "beats_control", "margin": 0, "above": 0.99}
MODEL = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}, "adjust": {"sex": 1}}
PROTOCOLS = {
    "information": {
        "allocation": {"weighting": "information", "suspend_below": 0.2, "burn_in": 30, "update_every": None}
        | {"update_at": [30, 60], "power": [0.5, 1], "binding": True},
        "stopping": [{"when": "worst", "above": 0.975, "then": "drop"}, WIN],
    },
    "suspension": {"allocation": {"burn_in": 30, "suspend_below": 0.25, "control_share": 0.2, "max_share": 0.7}},
    "predictive": {
        "allocation": {"burn_in": 30, "update_every": 30, "binding": False, "while_waiting": "hold"},
        "stopping": [
            {"when": "predicted_win", "horizon": "max", "below": 0.05, "then": "stop", "needs": "all", "at": "interim"},
            WIN,
        ],
    },
    "platform": {
        "allocation": {"burn_in": 12, "max_per_arm": 80, "binding": True},
        "stopping": [BEATS | {"then": "graduate", "count": "followed", "looks": [90]}, BEATS | {"then": "promote"}],
    },
    "subgroups": {
        "outcomes": {"response": {"prior": None, "model": MODEL | {"subgroups": {"by": "sex", "scale": 0.3}}}},
        "allocation": {"burn_in": 12, "update_every": 50, "min_observed": 2, "binding": False},
        "stopping": [
            BEATS | {"then": "win"},
            {"when": "beats_control", "margin_ratio": 1.2, "below": 0.05, "then": "drop", "scope": "overall"},
        ],
    },
}


def protocol(name):
    return design(**SHARED | {"max_participants": 200} | PROTOCOLS[name])


@pytest.mark.campaign
@pytest.mark.parametrize("name", PROTOCOLS)
def test_protocol_rules_and_regressions_pass(name):
    assert failures(validate(protocol(name))) == []


@pytest.mark.parametrize("limit", [{"A": 14}, [40, 14]])
def test_a_design_whose_arms_have_limits_of_their_own_passes(limit):
    allocation = {"burn_in": 8, "block_sizes": [2], "max_per_arm": limit, "binding": True}
    chosen = design(allocation=allocation, max_participants=100, stopping=[WIN | {"at": "interim"}])
    checks = [*after_outcomes(chosen), *waiting_verdicts(chosen)]
    assert [check.what for check in checks if not check.passed] == []
    assert any("P(best)" in check.what for check in checks)
    assert any("while it waits" in check.what for check in checks)


def plant(monkeypatch, name, wrong):
    """Replace a function wherever the package has imported it, so that the audit shares the fault."""
    modules = [m for key, m in sys.modules.items() if key.startswith("equipoise.") and "validation" not in key]
    right = next(getattr(module, name) for module in modules if hasattr(module, name))
    for module in modules:
        if getattr(module, name, None) is right:
            monkeypatch.setattr(module, name, lambda *given, **named: wrong(right, *given, **named))


def nudged(apportion, shares, *rest):
    return apportion(shares * np.linspace(1, 1.001, shares.shape[-1]), *rest)


FAULTS = {
    "weights that are out by a thousandth": ("apportion", nudged, "weights"),
    "a draw that mirrors its ticket": ("pick", lambda pick, weights, at: pick(weights, 10**9 - 1 - at), "arm for"),
    "a ticket from the wrong label": ("ticket", lambda ticket, link, label=b"": ticket(link, b"x" + label), "arm for"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_that_the_audit_shares_fails_the_validation(monkeypatch, fault):
    name, wrong, shown_by = FAULTS[fault]
    plant(monkeypatch, name, wrong)
    chosen = design(allocation={"burn_in": 0}, eligibility=[["A", "B"], ["B", "C"]], arms=["A", "B", "C"])
    validation = validate(chosen)
    failed = failures(validation)
    assert not validation.ok
    assert [title for title, what in failed if shown_by in what and title == "Adaptive allocation"]
    assert not [what for _, what in failed if "audit" in what]
    assert "Validation failed" in validation_report(chosen, validation)


def waiting_checks(while_waiting, rule):
    allocation = {"burn_in": 6, "update_every": 50, "min_share": 0.1, "binding": True, "min_reported": 0.6}
    changes = {"max_participants": 200, "allocation": allocation | {"while_waiting": while_waiting}}
    checks = waiting_verdicts(design(**SHARED | changes, stopping=[BEATS | {"then": rule}]))
    return [(check.actual, check.passed) for check in checks if "audit" not in check.what]


@pytest.mark.parametrize(
    ("while_waiting", "rule", "then"),
    [("continue", "win", "answered"), ("hold", "win", "refused"), ("hold", "graduate", "0.0")],
)
def test_a_verdict_waits_when_too_few_outcomes_are_reported_and_holds_if_the_design_says_so(while_waiting, rule, then):
    assert waiting_checks(while_waiting, rule) == [("waiting", True), (then, True)]


def test_a_hold_or_a_least_share_that_is_ignored_fails_the_validation(monkeypatch):
    drawable = VerdictHistory.drawable
    monkeypatch.setattr(VerdictHistory, "drawable", lambda self, full, hold=True: drawable(self, full, hold=False))
    assert [passed for _, passed in waiting_checks("hold", "graduate")] == [True, False]
    plant(monkeypatch, "binds", lambda _, evidence, rule, rows: np.ones(len(rows), bool))
    assert waiting_checks("continue", "win")[0] == ("binding", False)
