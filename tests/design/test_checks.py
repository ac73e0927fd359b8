import pytest

from tests.design.documents import THRESHOLD, balanced, design_with, problems_with, stopping, table

SQRT = {"allocation.control_share": "sqrt"}
NO_CONTROL = {"control": None, "allocation.control_share": None}
MANY_LEVELS = {
    "outcomes.grade.levels": [str(n) for n in range(129)],
    "outcomes.grade.scores": list(range(129)),
    "outcomes.grade.if_missing": "exclude",
    "utility.weights": {"response": 1, "grade": -1},
}

LOGISTIC = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}}
TIME = {"time": {"participants": 50, "scale": 0.25}}
BY_AGE = {"adjust": {"age": 1}, "subgroups": {"by": "age", "scale": 0.3}}
UPDATE_AT = {"allocation.update_every": None, "allocation.update_at": [30, 100]}
WIN = {"when": "beats_control", "margin": 0, "above": 0.99, "then": "win", "at": "final"}
FUTILE = {"when": "predicted_win", "horizon": "max", "below": 0.05, "then": "drop"}


def modelled(**terms):
    return {"outcomes.response.prior": None, "outcomes.response.model": LOGISTIC | terms}


def predicting(prediction=(), final=()):
    return {"stopping": [FUTILE | dict(prediction), WIN | dict(final)]}


FAULTS = [
    ({"arms": ["C", "A", "a"]}, 'arms: "A" and "a" would be read as the same'),
    ({"arms": ["C", "A", "B,D"]}, 'arms: "B,D" has a comma'),
    ({"arms": ["C", "A", "B\x1b[0m"]}, r'arms: "B\u001b[0m" has a control character'),
    ({"arms": ["C", "A", "B "]}, "arms[3]: must be one line with no space at either end"),
    ({"control": "c"}, 'control: "c" is not an arm; did you mean "C"?'),
    ({"sites": ["Leeds", "leeds"]}, "sites: "),
    ({"eligibility": [["A"]]}, "eligibility[1]: needs two or more arms"),
    ({"eligibility": [["A", "Z"]]}, 'eligibility[1]: "Z" is not an arm'),
    ({"eligibility": [["A", "B"], ["B", "A"]]}, "eligibility[2]: repeats"),
    ({"strata.Site": ["x"]}, "strata.Site: the names"),
    ({"strata.Pain": ["x"]}, "strata.Pain: an outcome has the same name"),
    ({"strata.a=b": ["x"]}, 'strata."a=b": a name cannot have ='),
    ({"strata.age": ["old", "old"]}, 'strata.age: "old" is given twice'),
    ({"outcomes.pain.range": [100, 0]}, "outcomes.pain.range: must be [lowest, highest]"),
    ({"outcomes.pain.prior": {"mean": 0, "sd": 1}}, "outcomes.pain.prior: needs mean, n, sd and df"),
    ({"outcomes.pain.sd": 5}, "outcomes.pain.prior: n and df are for an unknown variance"),
    ({"outcomes.pain.if_missing": 101}, "outcomes.pain.if_missing: 101 is out of range"),
    ({"outcomes.pain.arm_priors": {"Z": {"mean": 0, "n": 1, "sd": 1, "df": 1}}}, "outcomes.pain.arm_priors: "),
    ({"outcomes.grade.scores": [0, 1]}, "outcomes.grade.scores: needs one for each of the 3 levels"),
    ({"outcomes.grade.scores": [1, 1, 1]}, "outcomes.grade.scores: are all the same"),
    ({"outcomes.grade.levels": ["1", "1.0", "2"]}, "outcomes.grade.levels: "),
    ({"outcomes.grade.prior.alpha": [1, 1]}, "outcomes.grade.prior.alpha: must be one number, or one for"),
    ({"outcomes.grade.missing": ["NONE"]}, 'outcomes.grade.missing: "NONE" also stands for a value'),
    ({"outcomes.response.missing": ["0"]}, 'outcomes.response.missing: "0" also stands for a value'),
    ({"outcomes.response.codes": {"dead": 2}}, "outcomes.response.codes.dead: 2 is not binary"),
    ({"outcomes.response.if_missing": None}, "outcomes.response.if_missing: is required"),
    ({"utility.weights": None}, "utility: needs either weights or a table"),
    ({"utility.weights": {"respons": 1}}, 'utility.weights: "respons" is not an outcome; did you mean'),
    ({"utility.weights.toxicity": 30}, "utility.weights.toxicity: 30 rewards harm"),
    ({"utility.weights.response": -1}, "utility.weights.response: -1 rewards harm"),
    ({"utility.weights": {"response": 0}}, "utility.weights: are all zero"),
    ({"utility.weights.pain": -1}, "utility.prior: needs mean, n, sd and df"),
    ({"utility.prior": {"mean": 0, "sd": 1}}, "utility.prior: must be { alpha = ... }"),
    (MANY_LEVELS, "utility.weights: its outcomes have 258 combinations"),
    (table(50, 0, 100), "utility.table: has no row for response = 1, toxicity = 1"),
    (table(50, 0, 100, "high"), "utility.table[4].value: must be a number"),
    (table(50, 0, 100, 101), "utility.table: rewards harm, since (response = 1, toxicity = 1) scores more"),
    (table(50, 0, 40, 30), "utility.table: rewards harm, since (response = 0, toxicity = 0) scores more"),
    ({"utility.weights": None, "utility.table": [{"pain": 1, "value": 1}]}, "utility.table: cannot list"),
    ({"allocation.target": "tox"}, 'allocation.target: "tox" is not an outcome'),
    ({"allocation.min_share": None}, "allocation.min_share: is required"),
    ({"allocation.update_every": None}, "allocation.update_every: is required"),
    ({"allocation.threshold": 0.5}, "allocation.threshold: would have no effect"),
    ({"allocation.burn_in": 301}, "allocation.burn_in: is more than max_participants"),
    ({"allocation.burn_in": 0, "allocation.ratio": [2, 1, 1]}, "allocation.ratio: shapes only the burn-in"),
    ({"allocation.block_sizes": [3, 4]}, "allocation.block_sizes: 4 is not a multiple of 3"),
    ({"allocation.ratio": [1, 1]}, "allocation.ratio: needs one number for each of the 3 arms"),
    ({"allocation.ratio": {"C": 2, "A": 1}}, 'allocation.ratio: leaves out "B"'),
    ({"allocation.screen_below": 0.4}, "allocation.screen_below: must be below 0.3333"),
    ({"allocation.power": 0.4}, "allocation.clip_probability: must start at 0.0001"),
    ({"allocation.power": "n/2N", "allocation.clip_probability": [1e-5, 1]}, "allocation.clip_probability: "),
    ({"allocation.clip_probability": [0.9, 0.1]}, "allocation.clip_probability: must be [lowest, highest]"),
    ({"allocation.min_share": 0.34}, "allocation.min_share: minimums total 1.02"),
    ({"allocation.max_share": 0.33}, "allocation.max_share: maximums total 0.99"),
    ({"allocation.max_share": {"A": 0.05}}, "allocation.max_share: must be above 0 and at least min_share"),
    ({"allocation.min_share": {"Z": 0.1}}, 'allocation.min_share: "Z" is not an arm'),
    ({"allocation.control_share": 0.85}, "allocation.min_share: minimums total 0.2 beside the control's"),
    ({**SQRT, "allocation.min_share": {"A": 0.55}}, "allocation.min_share: with only 2 arms open"),
    ({**SQRT, "allocation.max_share": {"C": 0.3}}, "allocation.max_share: the control's own limit"),
    ({"control": None, "stopping": []}, "allocation.control_share: needs a control"),
    (
        {**THRESHOLD, "allocation.threshold": 50},
        "allocation.threshold: 50 is not inside the scale of response, 0 to 1; write 50% as 0.5",
    ),
    ({**THRESHOLD, "allocation.target": "utility", "allocation.threshold": 11}, "allocation.threshold: 11 "),
    ({**THRESHOLD, "allocation.versus": "control"}, "allocation.control_share: must be a number"),
    ({"allocation.rule": "threshold", "allocation.threshold": 0.4}, "allocation.fallback: is required"),
    (balanced("blocks"), "allocation.block_sizes: is required"),
    (balanced("fixed", block_sizes=[3]), "allocation.block_sizes: would have no effect"),
    (balanced("fixed", min_share=0.1), "allocation.min_share: would have no effect"),
    (balanced("minimization", p=0.3), "allocation.p: must be above 0.3333"),
    ({"allocation.binding": None}, "allocation.binding: is required with stopping rules"),
    ({"stopping.0.above": 0.9}, "stopping[1]: needs exactly one of above and below"),
    ({"stopping.0.below": [0.1, 0.2]}, "stopping[1].below: a list needs one probability for each"),
    ({"stopping.0.below": 0}, "stopping[1].below: no probability is below 0"),
    ({"stopping.0.looks": [200, 100]}, "stopping[1].looks: must be in ascending order"),
    ({"stopping.0.looks": [301]}, "stopping[1].looks: 301 is more than max_participants"),
    ({"stopping.0.looks": [100], "stopping.0.at": "final"}, "stopping[1].looks: would have no effect"),
    ({"stopping.0.margin": None}, "stopping[1].margin: is required"),
    ({"stopping.0.margin": 10}, "stopping[1].margin: 10 is not inside the scale of a difference in response"),
    ({"stopping.0.value": 0.5}, "stopping[1].value: would have no effect"),
    ({"stopping.0.then": "win"}, "stopping[1].below: an arm would win for being unlikely to be good"),
    (NO_CONTROL, "stopping[1].when: needs a control"),
    (
        stopping(when="beats_value", target="toxicity", value=0.3, above=0.95, then="drop"),
        "stopping[1].above: would drop the arms that do well",
    ),
    (
        {**NO_CONTROL, **stopping(when="equivalent", margin=0.1, above=0.9, then="drop")},
        "stopping[1].then: with no control",
    ),
    ({"allocation": balanced("fixed", binding=True, update_every=9)["allocation"]}, "stopping[1].target: is req"),
    ({"allocation": balanced("fixed", binding=True, target="pain")["allocation"]}, "stopping[1].looks: is req"),
    ({"allocation.update_at": [50]}, "allocation: needs only one of update_every, update_at and update_every_days"),
    ({**UPDATE_AT, "allocation.update_at": [50, 50]}, "allocation.update_at: must be in ascending order"),
    ({**UPDATE_AT, "allocation.update_at": [29]}, "allocation.update_at: cannot start before the burn-in ends"),
    ({**UPDATE_AT, "allocation.update_at": [300]}, "allocation.update_at: must stay under max_participants"),
    ({**UPDATE_AT, "allocation.power": [1]}, "allocation.power: a list needs one number for each look"),
    ({"allocation.power": []}, "allocation.power: a list needs one number"),
    ({**UPDATE_AT, "allocation.power": [0.2, 1]}, "allocation.clip_probability: must start at 0.0001 or more"),
    ({"allocation.suspend_below": 0.34}, "allocation.suspend_below: must be below 0.3333"),
    ({"allocation.suspend_below": 0.1}, "allocation.suspend_below: would have no effect, since min_share"),
    (balanced("fixed", suspend_below=0.1), "allocation.suspend_below: would have no effect with"),
    (balanced("fixed", weighting="information"), "allocation.weighting: would have no effect"),
    ({"allocation.max_per_arm": {"A": 50, "B": 300}}, "allocation.max_per_arm: must be under max_participants"),
    ({"allocation.max_per_arm": {"Z": 50}}, 'allocation.max_per_arm: "Z" is not an arm'),
    ({"allocation.max_per_arm": 9, "allocation.min_observed": 10}, "allocation.max_per_arm: is under min_observed"),
    ({**modelled(), "allocation.posterior": "external"}, "allocation.posterior: uploaded draws would replace"),
    ({"allocation.min_reported": 0.9, "stopping": []}, "allocation.min_reported: would have no effect without"),
    ({"allocation.min_reported": 0.9, "allocation.binding": False}, "allocation.min_reported: would have no effect, "),
    (
        {"allocation.min_reported": 0.9, "allocation.posterior": "external"},
        "allocation.min_reported: would have no effect on verdicts from uploaded draws",
    ),
    (
        {"allocation.while_waiting": "hold", "allocation.min_reported": 0},
        "allocation.while_waiting: would have no effect, since with min_reported = 0",
    ),
    (
        {"allocation.while_waiting": "hold", "stopping": [WIN]},
        "allocation.while_waiting: would have no effect, since every rule runs after",
    ),
    ({"stopping.0.margin": None, "stopping.0.margin_ratio": 1.2}, "stopping[1].margin_ratio: needs a regression"),
    ({**modelled(), "stopping.0.margin_ratio": 1.2}, "stopping[1]: needs only one of margin and margin_ratio"),
    ({**modelled(), "stopping.0.controls": "all"}, 'stopping[1].controls: "all" needs a model with time'),
    (
        {**modelled(**TIME), **stopping(when="beats_value", value=0.3, below=0.1, then="drop", controls="all")},
        "stopping[1].controls: would have no effect, since this rule compares no arm",
    ),
    (
        {"allocation.posterior": "external", "stopping.0.controls": "concurrent"},
        "stopping[1].controls: would have no effect, since the model behind uploaded draws",
    ),
    ({**modelled(), "stopping.0.scope": "overall"}, "stopping[1].scope: would have no effect"),
    ({**modelled(**BY_AGE), "stopping": [WIN | {"then": "promote"}]}, 'stopping[1].scope: must be "overall"'),
    ({**NO_CONTROL, **stopping(when="best", above=0.99, then="promote")}, "stopping[1].then: needs a control to"),
    ({"stopping.0.arms": ["A", "Z"]}, 'stopping[1].arms: "Z" is not an arm'),
    ({"stopping.0.arms": ["A", "C"]}, "stopping[1].arms: this rule cannot judge the control"),
    (
        {**NO_CONTROL, **stopping(when="equivalent", margin=0.1, above=0.9, then="stop", arms=["A", "B"])},
        "stopping[1].arms: would have no effect",
    ),
    ({"stopping.0.then": "stop"}, "stopping[1].needs: is required, since the rule judges 2 arms"),
    ({"stopping.0.needs": "all"}, 'stopping[1].needs: would have no effect with then = "drop"'),
    (stopping(when="best", above=0.9, then="win", needs="all"), "stopping[1].needs: the arms' chances of being the b"),
    (
        stopping(when="worst", below=0.3, then="stop", needs="all"),
        "stopping[1].needs: the arms' chances of being the w",
    ),
    (stopping(when="worst", above=0.9, then="graduate"), 'stopping[1].then: when = "worst" cannot make a winner'),
    (stopping(when="worst", below=0.1, then="drop"), "stopping[1].below: would drop the arms that are unlikely"),
    ({"stopping.0.count": "followed"}, "stopping[1].count: would have no effect without looks"),
    ({"stopping.0.horizon": "max"}, "stopping[1].horizon: would have no effect"),
    ({"stopping": [FUTILE]}, "stopping[1].when: needs exactly one other rule"),
    (predicting({"horizon": None}), "stopping[1].horizon: is required"),
    (predicting({"at": "final"}), "stopping[1].at: a prediction of the final look"),
    (predicting(final={"arms": ["A"]}), "stopping[1].arms: must leave out B, which the final rule does not judge"),
    (predicting(final={"needs": "all"}), "stopping[1].when: predicts each arm's own win"),
    (
        {**modelled(**TIME), **predicting({"controls": "all"})},
        "stopping[1].controls: would have no effect, since a pre",
    ),
    (
        {**modelled(**BY_AGE), **predicting(final={"scope": "overall"})},
        'stopping[1].scope: must be that of the final rule, "overall"',
    ),
    ({**predicting(), "allocation.posterior": "external"}, "stopping[1].when: cannot be predicted from uploaded"),
]

SOUND = [
    {**UPDATE_AT, "allocation.power": [0.5, 1], "allocation.burn_in": 0, "allocation.ratio": [2, 1, 1]},
    {"allocation.update_every": None, "allocation.update_every_days": 91, "allocation.weighting": "information"},
    {"allocation.suspend_below": 0.15, "allocation.control_share": 0.1, "allocation.max_per_arm": {"A": 100}},
    {"allocation.while_waiting": "hold", "allocation.min_reported": 0.95},
    predicting({"arms": ["A"]}, {"arms": ["A"]}),
    {**modelled(**TIME, **BY_AGE), **predicting({"scope": "overall"}, {"scope": "overall", "controls": "all"})},
    stopping(when="best", below=0.6, then="stop", needs="all"),
    stopping(when="beats_value", value=0.3, below=0.05, then="stop", arms=["C"], looks=[50], count="followed"),
    {},
    THRESHOLD,
    table(50, 0, 100, 30),
    {**THRESHOLD, **SQRT, "allocation.versus": "control", "allocation.threshold": -0.1},
    {"allocation.posterior": "external", "allocation.update_every": None},
    {"allocation.min_share": [0.7, 0.2, 0.1]},
    {"allocation.power": "n/2N", "allocation.clip_probability": [1e-4, 1]},
    {"arms": [1, 2, 3], "control": 1},
    {"outcomes.response.codes": {"1": 1, "2": 1, "3": 0, "4": 0}, "outcomes.response.missing": [0, 9]},
    balanced("fixed", target="pain", burn_in=9, block_sizes=[3], update_every=5, min_observed=2, min_share=0),
    balanced("minimization", p=0.8),
]


@pytest.mark.parametrize(("edits", "expected"), FAULTS, ids=[expected for _, expected in FAULTS])
def test_one_fault_is_one_problem_under_its_key(edits, expected):
    (problem,) = problems_with(edits)
    assert problem.startswith(expected)


@pytest.mark.parametrize("edits", SOUND)
def test_a_sound_design_passes_and_so_does_its_logged_document(edits):
    design = design_with(edits)
    assert design_with(design.document()).document() == design.document()


def test_a_table_may_not_repeat_a_combination_under_another_spelling():
    edits = table(50, 0, 100, 30)
    edits["utility.table"].append({"response": "no", "toxicity": "yes", "value": 5})
    assert problems_with(edits) == ("utility.table[5]: repeats response = 0, toxicity = 1",)
