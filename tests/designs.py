"""One small design for each rule and each kind of outcome, with every safeguard used somewhere."""

from tests.trials import design, merged

ARMS = ["A", "B", "C"]
SHARED = {
    "arms": ARMS,
    "control": "A",
    "max_participants": 30,
    "sites": ["main", "york"],
    "eligibility": [["A", "B"]],
    "strata": {"sex": ["f", "m"]},
}
OUTCOMES = {
    "response": {"follow_up_days": 2, "missing": ["UNK"], "if_missing": 0},
    "change": {
        "type": "continuous",
        "better": "lower",
        "unit": "kg",
        "range": [-10, 10],
        "follow_up_days": 0,
        "prior": {"mean": 0, "n": 1, "sd": 3, "df": 3},
        "missing": ["UNK"],
        "if_missing": "exclude",
    },
    "grade": {
        "type": "ordinal",
        "better": "higher",
        "levels": ["poor", "fair", "good"],
        "scores": [0, 0.6, 1],
        "follow_up_days": 1,
        "prior": {"alpha": 1},
        "missing": ["UNK"],
        "if_missing": "poor",
    },
}
VALUES = {"response": [0, 1, 1], "change": [-2.5, 0.1, 7.25], "grade": ["poor", "fair", "good"]}

_STEADY = {"burn_in": None, "update_every": 4, "min_share": None, "ratio": [2, 1, 1]}
_DROP = {"when": "best", "below": 0.12, "then": "drop"}
_WIN = {"when": "beats_control", "margin": 0, "looks": [4, 9], "above": [0.95, 0.85], "then": "win"}
_FALLBACK = {"below": 0.3, "use": "best"}
_EVERYONE = {"population": "All randomized"}
_TABLE = [
    {"response": response, "grade": grade, "value": 5 * response + rank * (1 + response)}
    for response in (0, 1)
    for rank, grade in enumerate(["poor", "fair", "good"])
]

KINDS = {
    "best": {
        "allocation": {
            "burn_in": 3,
            "update_every": 2,
            "power": 0.5,
            "min_share": 0.1,
            "max_share": 0.45,
            "binding": True,
        },
        "stopping": [_DROP, _WIN],
    },
    "threshold": {
        "masking": "pharmacist",
        "allocation": {
            "rule": "threshold",
            "threshold": 0.55,
            "screen_below": 0.35,
            "fallback": _FALLBACK,
            "min_observed": 1,
            "control_share": "match",
            "binding": False,
        },
        "stopping": [_DROP, {"when": "beats_value", "target": "change", "value": 0, "below": 0.2, "then": "drop"}],
    },
    "versus-control": {
        "outcomes": {"change": {"sd": 3, "prior": {"n": None, "df": None}}},
        "allocation": {
            "rule": "threshold",
            "target": "change",
            "threshold": 0.5,
            "versus": "control",
            "fallback": {"below": 0.3, "use": "equal"},
            "control_share": "sqrt",
            "binding": True,
        },
        "stopping": [{"when": "equivalent", "margin": 5, "above": 0.99, "then": "stop", "needs": "any"}],
    },
    "ordinal": {"allocation": {"target": "grade", "update_every": 3, "clip_probability": [0.05, 0.9], "power": "n/2N"}},
    "utility-table": {
        "utility": {**_EVERYONE, "table": _TABLE, "prior": {"alpha": 0.5}},
        "allocation": {"target": "utility", "burn_in": 4, "update_every": 3, "control_share": 0.4},
    },
    "utility-weights": {
        "utility": {
            **_EVERYONE,
            "weights": {"response": 10, "change": -0.3},
            "prior": {"mean": 5, "n": 1, "sd": 5, "df": 3},
        },
        "allocation": {"target": "utility", "update_every": 2, "min_share": {"A": 0.2, "B": 0.1, "C": 0}},
    },
    "external": {"allocation": {"posterior": "external", "update_every": None, "binding": False}, "stopping": [_DROP]},
    "fixed": {"allocation": {**_STEADY, "rule": "fixed", "binding": False}, "stopping": [_WIN]},
    "blocks": {
        "masking": "kit",
        "allocation": {**_STEADY, "rule": "blocks", "block_sizes": [4, 8], "stratify_by_site": True, "binding": True},
        "stopping": [_DROP],
    },
    "minimization": {"allocation": {**_STEADY, "rule": "minimization", "p": 0.85, "stratify_by_site": True}},
}

_TERMS = {"effect": {"mean": 0, "sd": 1}, "adjust": {"sex": 1, "age": 0.5}, "time": {"participants": 8, "scale": 0.3}}
_AGE = {"age": {"unit": "years", "range": [18, 110], "centre": 60, "scale": 10}}
_BY_SEX = {"subgroups": {"by": "sex", "scale": 1}, "site": {"scale": 0.5}}
_SURVIVAL = {"type": "time_to_event", "better": "higher", "follow_up_days": 12, "assess_every_days": 2}
_BETTER = {"when": "beats_control", "margin": 0, "above": 0.8}

PROTOCOLS = {
    "platform": {
        "allocation": {"update_every": None, "update_every_days": 3, "max_per_arm": {"B": 8}, "binding": True},
        "stopping": [_BETTER | {"then": "graduate"}, {"when": "worst", "above": 0.7, "then": "drop"}],
    },
    "promotion": {
        "allocation": {"update_every": 3, "control_share": "sqrt", "binding": False, "while_waiting": "hold"},
        "stopping": [_BETTER | {"then": "promote", "looks": [5, 10, 15], "count": "followed"}],
    },
    "prediction": {
        "allocation": {
            "update_every": None,
            "update_at": [6, 12, 20],
            "weighting": "information",
            "power": [0.5, 1, 1],
            "suspend_below": 0.1,
            "binding": True,
        },
        "stopping": [
            {"when": "predicted_win", "horizon": "max", "below": 0.1, "then": "drop"},
            {"when": "predicted_win", "horizon": "now", "above": 0.8, "then": "stop", "needs": "any"},
            _BETTER | {"then": "win", "at": "final"},
        ],
    },
    "subgroups": {
        "covariates": _AGE,
        "outcomes": {"response": {"prior": None, "model": {"intercept": {"mean": 0, "sd": 1.5}} | _TERMS | _BY_SEX}},
        "allocation": {"burn_in": 4, "update_every": 7, "binding": True, "min_reported": 0.5},
        "stopping": [_DROP | {"below": 0.2}, _BETTER | {"then": "win", "scope": "overall", "above": 0.95}],
    },
    "survival": {
        "covariates": _AGE,
        "outcomes": {"death": _SURVIVAL | {"model": {"intercept": {"mean": -2, "sd": 1}, "intervals": [4]} | _TERMS}},
        "allocation": {"target": "death", "burn_in": 6, "update_every": 9, "binding": False},
        "stopping": [{"when": "beats_control", "margin_ratio": 1.1, "below": 0.3, "looks": [3, 7], "then": "drop"}],
    },
}
"""Designs with the rules of real protocols, and with regression models."""


def kind_of_design(kind, **changes):
    outcomes = merged(OUTCOMES, (KINDS | PROTOCOLS)[kind].get("outcomes", {}))
    if "model" in outcomes["response"]:
        outcomes["response"]["prior"] = None
    return design(
        **{
            **(KINDS | PROTOCOLS)[kind],
            **SHARED,
            "id": kind,
            "outcomes": outcomes,
            **changes,
        }
    )
