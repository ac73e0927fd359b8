import pytest

from equipoise.design import load_design
from equipoise.errors import NotFound, Refused
from equipoise.simulation import Scenario, load_scenarios, simulate
from tests.allocation.designs import BINARY, CONTINUOUS, EXAMPLES, ORDINAL, design

RICH = design(
    "ABC",
    outcomes={"y": BINARY, "z": CONTINUOUS, "grade": ORDINAL | {"follow_up_days": 7}},
    strata={"sex": ["f", "m"]},
    sites=["leeds", "york"],
    eligibility=[["A", "B"]],
)
SOUND = {
    "truth.y": "{ A = 0, B = 0.5, C = 0.9 }",
    "truth.z": "{ A = { mean = 0, sd = 1 }, B = { mean = 1, sd = 2 }, C = { mean = 0, sd = 1 } }",
    "truth.grade": "{ A = [0.333, 0.333, 0.333], B = [0, 0, 1], C = [0.2, 0.3, 0.5] }",
    "accrual_per_day": "2",
    "correlation.y.z": "0.9",
    "missing.y": "{ A = 0.1, B = 0, C = 0 }",
    "missing.z": "0.1",
    "drift.y": "0.1",
    "strata.sex": "{ m = 0.3, f = 0.7 }",
    "sites": "{ leeds = 1, york = 0 }",
    "eligibility": '[{ arms = ["B", "A"], share = 0.2 }]',
}


@pytest.fixture
def load(tmp_path):
    def load(changes):
        lines = [f"{key} = {value}" for key, value in (SOUND | changes).items() if value]
        (tmp_path / "s.toml").write_text("\n".join(["[s]", *lines]))
        return load_scenarios(tmp_path / "s.toml", RICH)

    return load


def test_a_scenario_that_uses_every_key_loads_and_runs(load):
    result = simulate(RICH, load({}), 2, seed=1).results[0]
    assert (result.scenario, result.mean_participants) == ("s", 200)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"truth.y": '{ A = 0, "B " = 0.5, C = 0.9 }'}, 's.truth.y."B ": not in the design; did you mean "B"?'),
        ({"truth.y": "{ A = 0, C = 0.9 }"}, "s.truth.y.B: is required"),
        ({"truth.y": "{ A = 0, B = 50, C = 0.9 }"}, "s.truth.y.B: must be a rate from 0 to 1"),
        ({"truth.y": "{ A = 0, B = nan, C = 0.9 }"}, "s.truth.y.B: must be"),
        ({"truth.y": '{ A = 0, B = "0.5", C = 0.9 }'}, "s.truth.y.B: must be a number"),
        ({"truth.z": None}, "s.truth.z: is required"),
        ({"truth.z": "{ A = 0, B = 0, C = 0 }"}, "s.truth.z.A: must be a table"),
        ({"truth.z": SOUND["truth.z"].replace("mean = 1", "mean = 101")}, "s.truth.z.B: the mean must be in"),
        ({"truth.z": SOUND["truth.z"].replace("sd = 2", "sd = 0")}, "s.truth.z.B.sd: must be at least"),
        ({"truth.grade": SOUND["truth.grade"].replace("0, 0, 1", "0, 1")}, "s.truth.grade.B: must list a chance"),
        ({"truth.grade": SOUND["truth.grade"].replace("0, 0, 1", "0, 1, 1")}, "s.truth.grade.B: must sum to 1, not 2"),
        ({"accrual_per_day": None}, "s.accrual_per_day: is required"),
        ({"accrual_per_day": "0"}, "s.accrual_per_day: must be at least"),
        ({"drfit.y": "0.1"}, 's.drfit: unknown key; did you mean "drift"?'),
        ({"drift.y": "0.2"}, "s.drift.y: takes C to 1.1"),
        ({"drift.grade": "900"}, "s.drift.grade: must be a change in log odds"),
        ({"correlation.z.y": "0.1"}, "s.correlation.y.z: is also given the other way round"),
        ({"correlation.y.y": "0.1"}, "s.correlation.y.y: must name two different"),
        ({"correlation.y.grade": "0.9", "correlation.z.grade": "-0.9"}, "s.correlation: these cannot all hold"),
        ({"missing.y": "{ A = 0.1 }"}, "s.missing.y.B: is required"),
        ({"strata.sex": "{ m = 0.3, f = 0.3 }"}, "s.strata.sex: must sum to 1"),
        ({"strata.age": "{ old = 1 }"}, "s.strata.age: not in the design"),
        ({"sites": "{ leeds = 1 }"}, "s.sites.york: is required"),
        ({"eligibility": '[{ arms = ["A", "C"], share = 0.2 }]'}, "s.eligibility[1].arms: must be one of"),
    ],
)
def test_a_scenario_that_does_not_fit_is_refused_with_its_key(load, changes, problem):
    with pytest.raises(Refused) as refusal:
        load(changes)
    assert any(each.startswith(problem) for each in refusal.value.problems), refusal.value


def test_every_problem_is_reported_at_once(load):
    with pytest.raises(Refused) as refusal:
        load({"truth.y": "{ A = 0, C = 0.9 }", "accrual_per_day": '"two"', "colour": "1", "missing.x": "0.1"})
    keys = {problem.split(":")[0] for problem in refusal.value.problems}
    assert keys == {"s.truth.y.B", "s.accrual_per_day", "s.colour", "s.missing.x"}


@pytest.mark.parametrize("text", ["", "# nothing", "s = 1", "[s]", "[s", "truth.y = { A = 0.1 }"])
def test_a_file_with_no_usable_scenario_is_refused(tmp_path, text):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(Refused):
        load_scenarios(tmp_path / "s.toml", RICH)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NotFound, match="absent"):
        load_scenarios(tmp_path / "absent.toml", RICH)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    made, clean = load_design(EXAMPLES / "four-arm.toml"), EXAMPLES / "four-arm.scenarios.toml"
    (tmp_path / "s.toml").write_text(clean.read_text(), "utf-8-sig", newline="\r\n")
    assert load_scenarios(tmp_path / "s.toml", made) == load_scenarios(clean, made)


def test_scenarios_loaded_for_one_design_are_checked_against_another(load):
    with pytest.raises(Refused, match=r"s\.truth\.y\.C: not in the design"):
        simulate(design("AB"), load({}), 10)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"strata_effects.y.sex": "{ x = 1 }"}, "s.strata_effects.y.sex.x: not in the design"),
        ({"strata_effects.y.sex.m": "{ D = 1 }"}, "s.strata_effects.y.sex.m.D: not in the design"),
        ({"strata_effects.y.sex.m": "800"}, "s.strata_effects.y.sex.m: must be a log odds ratio"),
        ({"covariate_effects.y.age": "1"}, "s.covariate_effects.y.age: not in the design"),
        ({"site_effects.y.hull": "1"}, "s.site_effects.y.hull: not in the design"),
        ({"sites": "3"}, "s.sites: the design lists 2, not 3"),
        ({"drift.y": '{ change = 0.1, shape = "season" }'}, "s.drift.y: takes A to -0.1"),
        ({"drift.y": "{ change = 0.1, at = 0.2 }"}, "s.drift.y.at: goes only with"),
        ({"dropout": "{ A = 0.1 }"}, "s.dropout.B: is required"),
        ({"joins.C": "50"}, "s.joins: an adaptive trial can add an arm only if"),
        ({"joins.C": "200"}, "s.joins.C: must be under max_participants"),
        ({"joins": "{ B = 5, C = 5 }"}, "s.joins: at least two arms"),
        ({"reporting_days.x": "5"}, "s.reporting_days.x: not in the design"),
        ({"committee_days": "-1"}, "s.committee_days: must be at least"),
    ],
)
def test_effects_and_delays_that_do_not_fit_are_refused(load, changes, problem):
    test_a_scenario_that_does_not_fit_is_refused_with_its_key(load, changes, problem)


def test_stratifying_by_site_needs_sites():
    made = design("AB", allocation={"rule": "blocks", "block_sizes": [2], "stratify_by_site": True})
    scenario = Scenario(name="s", truth={"y": {"A": 0.5, "B": 0.5}})
    with pytest.raises(Refused, match=r"s\.sites: is required"):
        simulate(made, scenario, 10)
    [found] = simulate(made, scenario.model_copy(update={"sites": 20}), 2000, seed=1).results
    # Half of the sites end on an open block, which is half a participant from balance.
    assert found.arms["A"].mean_participants_se == pytest.approx((10 / 4 / 2000) ** 0.5, rel=0.06)
