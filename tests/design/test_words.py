import pytest

from equipoise.design import cautions, describe, describe_rule, utility_table
from tests.design.documents import THRESHOLD, balanced, design_with, stopping, table
from tests.design.test_checks import BY_AGE, FUTILE, TIME, UPDATE_AT, WIN, modelled, predicting

KNOWN_SD = {"outcomes.pain.sd": 20, "outcomes.pain.prior": {"mean": 50, "sd": 10}}
SURVIVAL = {
    "outcomes.death": {
        "type": "time_to_event",
        "better": "higher",
        "follow_up_days": 360,
        "assess_every_days": 30,
        "model": {"intercept": {"mean": -6, "sd": 1}, "effect": {"mean": 0, "sd": 1}},
    }
}


@pytest.mark.parametrize(
    ("edits", "sentence"),
    [
        ({}, "Lower toxicity is better: 1 (yes) is the bad result."),
        ({}, "One toxicity cancels 3 responses."),
        ({}, "The prior for each arm expects a rate of toxicity of 25%, with the weight of 4 participants."),
        ({}, "Adaptive weights do not balance within age; only the burn-in does."),
        ({}, "The chance of each arm is at least 10%."),
        ({"allocation.max_share": {"A": 0.5}}, "The chance of A is at most 50%."),
        ({"allocation.control_share": 0.3}, "The chance of each other arm is at least 10%."),
        (
            {**THRESHOLD, "allocation.target": "pain"},
            "An arm's score is the probability that it has a mean pain below 0.4 mm.",
        ),
        (
            balanced("blocks", ratio={"B": 1, "A": 1, "C": 3}, block_sizes=[5, 10]),
            "Participants are assigned in permuted blocks of 5 or 10, in the ratio 3:1:1 (C : A : B), within age.",
        ),
        (
            KNOWN_SD,
            "The prior for each arm expects a mean pain of 50 mm, give or take 10 (one standard deviation), "
            "with the weight of 4 participants.",
        ),
        (
            {"outcomes.grade.prior": {"total": 1}},
            "The prior for each arm expects a mean grade score of 1.333, with the weight of 1 participant.",
        ),
        (UPDATE_AT, "A look at the outcomes is taken once 30 and 100 participants are assigned."),
        (
            {**UPDATE_AT, "allocation.burn_in": 0},
            "Until the first look, assignment is in permuted blocks of 6 or 9, in the ratio 1:1:1 (C : A : B), "
            "within age.",
        ),
        (
            {**UPDATE_AT, "allocation.power": [0.5, 1]},
            "At those looks in turn, scores are raised to the power 0.5 and 1.",
        ),
        (
            {"allocation.update_every": None, "allocation.update_every_days": 91},
            "A look at the outcomes is taken once 30 participants are assigned, and every 91 days after that.",
        ),
        (
            {"allocation.suspend_below": 0.15, "allocation.control_share": "sqrt"},
            "An arm other than the control whose chance would be under 15% gets nobody until the next look.",
        ),
        ({"allocation.max_per_arm": {"C": 90}}, "Recruitment ends once the control, C, has 90 participants."),
        ({}, "If under 80% of the outcomes that are due are reported, they wait for the committee."),
        ({"allocation.binding": False}, "While a verdict waits, randomization goes on as before."),
        (modelled(**BY_AGE), "Each level of age has its own open arms, scores and weights."),
    ],
)
def test_the_design_is_read_back(edits, sentence):
    assert sentence in [said for _, sentences in describe(design_with(edits)) for said in sentences]


@pytest.mark.parametrize(
    ("target", "margin", "words"),
    [
        ("response", 0.1, "rate of response is higher than C's by more than 10 percentage points is below 5%"),
        ("toxicity", 0, "rate of toxicity is lower than C's is below 5%"),
        ("pain", -5, "mean pain is no more than 5 mm higher than C's is below 5%"),
    ],
)
def test_a_stopping_rule_is_told_in_the_direction_of_benefit(target, margin, words):
    design = design_with({"stopping.0.target": target, "stopping.0.margin": margin})
    assert words in describe_rule(design, design.stopping[0])


def test_a_stopping_rule_gives_each_look_and_bound():
    design = design_with(stopping(when="best", above=[0.999, 0.99], looks=[100, 200], then="win", at="interim"))
    assert describe_rule(design, design.stopping[0]) == (
        "When 100 and 200 outcomes of response count: if the probability that an arm is the best of the open arms "
        "on response is above 99.9% and 99% in turn, that arm wins and recruitment ends."
    )


def test_the_utility_of_each_combination_is_listed():
    combinations = [{"response": r, "toxicity": t} for r in (0, 1) for t in (0, 1)]
    assert utility_table(design_with({})) == list(zip(combinations, [0, -30, 10, -20], strict=True))
    assert utility_table(design_with(table(5, 0, 9, 3))) == list(zip(combinations, [5, 0, 9, 3], strict=True))
    assert utility_table(design_with({"utility": None})) == []


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (
            stopping(when="worst", above=0.975, then="drop"),
            "an arm other than C is the worst of the open arms on response is above 97.5%, that arm is dropped.",
        ),
        (
            predicting({"then": "stop", "needs": "all"}),
            "run to its end, is below 5% for every such arm that is open, the trial stops with no winner.",
        ),
        (
            predicting({"horizon": "now", "below": None, "above": 0.9, "then": "stop", "needs": "any"}),
            "recruitment ends, and the final look decides once the outcomes are in.",
        ),
        ({"stopping": [WIN | {"then": "graduate", "arms": ["A"]}]}, "for A, that arm wins and closes, and the trial"),
        ({"stopping": [WIN | {"needs": "all", "arms": ["A", "B"]}]}, "for each of A and B, those arms win."),
        ({"stopping": [WIN, WIN | {"then": "promote"}]}, "is higher than the control's is above 99%"),
        ({"stopping.0.looks": [50], "stopping.0.count": "followed"}, "response is known or declared missing for 50"),
        ({**SURVIVAL, "stopping.0.target": "death", "stopping.0.looks": [50]}, "When 50 events of death count"),
        (
            {**SURVIVAL, "stopping": [WIN | {"target": "death", "margin": None, "margin_ratio": 1.25}]},
            "hazard ratio for death against C is below 0.8 ",
        ),
        (
            {**modelled(), "stopping": [WIN | {"margin": None, "margin_ratio": 1.25}]},
            "odds ratio for response against C is above 1.25 ",
        ),
        (modelled(**BY_AGE), "in each level of age: if"),
        ({**modelled(**BY_AGE), "stopping.0.scope": "overall"}, "over all levels of age: if"),
        ({**modelled(**TIME), "stopping.0.controls": "all"}, "counting participants from all periods"),
    ],
)
def test_a_protocol_rule_is_read_back(edits, words):
    design = design_with(edits)
    assert words in describe_rule(design, design.stopping[0])


@pytest.mark.parametrize(
    "edits",
    [
        {"kit_days": 10},
        {"allocation.weighting": "information"},
        {"allocation.suspend_below": 0.15},
        {"allocation.max_per_arm": {"A": 100}},
        {"allocation.min_reported": 0.9},
        {"allocation.while_waiting": "hold"},
        {"stopping.0.arms": ["A"]},
    ],
)
def test_a_key_that_is_accepted_changes_the_words(edits):
    assert describe(design_with(edits)) != describe(design_with({}))


@pytest.mark.parametrize(
    ("edits", "key"),
    [
        ({"allocation.burn_in": 0, "stopping": []}, "allocation.burn_in"),
        ({"allocation.min_share": 0}, "allocation.min_share"),
        ({"allocation.control_share": None}, "allocation.control_share"),
        ({"allocation.min_share": [0.5, 0.25, 0.25]}, "allocation"),
        ({**balanced("blocks", block_sizes=[6]), "masking": "open"}, "allocation.block_sizes"),
        ({"outcomes.grade.scores": [0, 3, 1]}, "outcomes.grade.scores"),
        (stopping(when="best", below=0.4, then="drop"), "stopping[1].below"),
        (modelled(), "allocation.target"),
        (modelled(time={"participants": 150, "scale": 0.25}), "outcomes.response.model.time"),
        ({"covariates": {"mass": {"unit": "kg", "range": [30, 200], "centre": 75, "scale": 15}}}, "covariates.mass"),
        ({"allocation.target": "toxicity"}, "allocation.target"),
        ({"allocation.max_per_arm": 99}, "allocation.max_per_arm"),
        ({"allocation.max_per_arm": {"C": 99}}, "allocation.max_per_arm"),
        ({"outcomes.grade.prior": {"alpha": 2}}, "outcomes.grade.prior"),
        ({"outcomes.toxicity.prior": {"alpha": 2, "beta": 18}}, "outcomes.toxicity.prior"),
        ({**KNOWN_SD, "outcomes.pain.prior": {"mean": 50, "sd": 5}}, "outcomes.pain.prior"),
        (stopping(when="worst", above=0.025, then="drop"), "stopping[1].above"),
        ({"stopping.0.below": 0.0001}, "stopping[1].below"),
        (predicting({"below": 0.005}), "stopping[1].below"),
        ({"stopping": [WIN | {"margin": None, "margin_ratio": 0.8}]}, "stopping[1].margin_ratio"),
        ({"stopping": [WIN | {"at": "interim"}]}, "stopping[1].then"),
        (stopping(when="best", above=0.99, then="graduate"), "stopping[1].then"),
        (
            {"stopping": [FUTILE | {"below": None, "above": 0.9, "then": "stop", "needs": "any"}, WIN]},
            "stopping[1].horizon",
        ),
    ],
)
def test_a_risky_choice_gets_a_caution(edits, key):
    assert cautions(design_with(modelled(**TIME))) == []
    keys = [caution.partition(":")[0] for caution in cautions(design_with(modelled(**TIME) | edits))]
    assert [each for each in keys if each != "stopping"] == [key]
