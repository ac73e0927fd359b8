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


def kind_of_design(kind, **changes):
    return design(
        **{
            **KINDS[kind],
            **SHARED,
            "id": kind,
            "outcomes": merged(OUTCOMES, KINDS[kind].get("outcomes", {})),
            **changes,
        }
    )
