import pytest

from equipoise.design import checked_design, describe
from equipoise.errors import Refused
from tests.models.regression.cases import EVERY_TERM, OUTCOMES, design_of, document_of

PRIOR = {"mean": 0, "sd": 1}


@pytest.mark.parametrize(
    ("kind", "keys", "problem"),
    [
        ("binary", {"intercept": None}, "intercept: is required in the model of a binary outcome"),
        ("binary", {"residual": {"scale": 1}}, "residual: has no place"),
        ("binary", {"intervals": [3]}, "intervals: has no place"),
        ("continuous", {"residual": None}, "residual: is required"),
        ("continuous", {"outcome": {"sd": 2}}, "put residual = { sd = 2 } in the model"),
        ("ordinal", {"intercept": PRIOR}, "intercept: has no place in the model of an ordinal outcome"),
        ("ordinal", {"baseline": {"alpha": [1, 1]}}, "one for each of the 4 levels"),
        ("ordinal", {"baseline": {"alpha": 0.1}}, "must total at least 0.5"),
        ("time_to_event", {"intervals": [30, 30]}, "intervals: must be in ascending order"),
        ("time_to_event", {"intervals": [30, 100]}, "100 is not before the end of follow-up"),
        ("binary", {"site": {}}, "site: needs either scale"),
        ("binary", {"site": {"scale": 1, "sd": 1}}, "site: needs either scale"),
        ("binary", {"time": {"scale": 1}}, "time: needs either participants or days"),
        ("binary", {"time": {"scale": 1, "participants": 1}}, "makes 400 periods"),
        ("binary", {"time": {"scale": 1, "days": 2}}, "days: must be at least 7"),
        ("binary", {"arm_effects": {"arm0": PRIOR}}, "arm0 is the control"),
        ("binary", {"arm_effects": {"arm9": PRIOR}}, "is not an arm"),
        ("binary", {"adjust": {"agee": 1}}, "is not a stratification factor or a covariate"),
        ("binary", {"adjust": {"site": 1}}, "sites have a term of their own"),
        ("binary", {"subgroups": {"by": "age", "scale": 1}}, "is not a stratification factor"),
        ("binary", {"subgroups": {"by": "severity", "scale": 1}}, "adjust: must have severity"),
        ("binary", {"intercept": {"mean": 45, "sd": 1}}, "intercept.mean: is on the log odds scale"),
        ("time_to_event", {"adjust": {"age": 1000}}, "adjust.age: is on the log hazard scale"),
    ],
)
def test_a_model_that_cannot_work_is_refused(kind, keys, problem):
    with pytest.raises(Refused) as refused:
        design_of(kind, **keys)
    assert problem in str(refused.value)


def test_all_models_share_one_subgroup_factor():
    document = document_of(**EVERY_TERM)
    other = document_of(adjust={"sex": 1}, subgroups={"by": "sex", "scale": 1})["outcomes"]["y"]
    document["strata"]["sex"], document["outcomes"]["z"] = ["f", "m"], other
    with pytest.raises(Refused, match=r"outcomes\.z\.model\.subgroups\.by: must be severity"):
        checked_design(document)


WORDS = {
    "binary": [
        "rate of y is 3.11% to 92%",
        "arm1 has an effect against arm0. 95% prior range for the odds ratio: 0.14 to 7.1.",
        "odds ratio of each 10 years from 70: 0.46 to 2.2",
        "a site against a typical one: 0.34 to 3.",
        "periods of 4 participants",
    ],
    "continuous": ["mean is -3.42 to 4.42 points", "0 to 3.92 points", "A difference over 0 is a benefit."],
    "ordinal": ["the same chance, with the weight of 4 participants", "An odds ratio over 1 is a benefit."],
    "time_to_event": ["changes at 30 days", "median time of 8.8 to 440 days", "A hazard ratio under 1 is a benefit."],
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_the_model_is_read_back_with_what_its_priors_imply(kind):
    text = " ".join(dict(describe(design_of(kind, **EVERY_TERM)))["Outcome: y"])
    assert [words for words in WORDS[kind] if words not in text] == []


@pytest.mark.parametrize("code", [99, 99.0, "+99"])
def test_a_missing_code_that_is_a_number_is_a_real_day_however_it_is_spelled(code):
    fields = design_of("time_to_event", outcome={"missing": [code, "UNK"]}).fields
    assert (fields["y"].parse(99), fields["y_days"].parse(99), fields["y_days"].parse("UNK")) == (None, 99, None)


def test_a_fixed_residual_sd_is_not_read_back_as_estimated():
    said = " ".join(dict(describe(design_of("continuous", residual={"sd": 3})))["Outcome: y"])
    assert "its standard deviation is taken as known, 3." in said
