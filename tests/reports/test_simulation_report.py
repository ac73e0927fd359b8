import pytest

from equipoise.design import design_hash
from equipoise.errors import Refused
from equipoise.reports.simulation import comparators, simulation_report
from equipoise.simulation import Scenario, at_equal_error, simulate
from tests.browser import browser, page  # noqa: F401
from tests.trials import design

CERTAIN = Scenario(name="certain", truth={"response": {"A": 0, "B": 1}}, accrual_per_day=2)
NULL = Scenario(name="null", truth={"response": {"A": 0.3, "B": 0.3}}, drift={"response": 0.25})


def small(**changes):
    return design(
        max_participants=40,
        allocation={"burn_in": 20, "block_sizes": [2], "update_every": 10, "binding": True} | changes.pop("rule", {}),
        stopping=[{"when": "best", "above": 0.99, "then": "win"}],
        **changes,
    )


def report(designs, scenarios):
    return simulation_report(simulate(designs, scenarios, 50, seed=7, workers=1), designs, scenarios)


def cells(page, selector):  # noqa: F811
    return [[" ".join(cell.split()) for cell in row.split("\t")] for row in page.locator(selector).all_inner_texts()]


def test_designs_stand_side_by_side_with_their_errors_words_and_provenance(page):  # noqa: F811
    designs = [small(), *comparators([small()])]
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_content(report(designs, [CERTAIN, NULL]))

    # Ten failures against ten successes win at the first look of every trial.
    first, second = cells(page, "#summary tbody tr")[:2]
    assert first[:7] == [
        "certain",
        "thompson",
        "100.0% (0.0)",
        "100.0% (0.0)",
        "0.0% (0.0)",
        "0.0% (0.0)",
        "20.0 (0.0)",
    ]
    assert second[:2] == ["thompson-equal", "100.0% (0.0)"]
    # Beta(11, 1) has mean 11/12.
    assert cells(page, "#scenario-1 .arms tbody tr")[1] == [
        "B", "1.0000", "10.0 (0.0)", "100.0% (0.0)", "0.0% (0.0)", "-0.0833 (0.0000)", "0.0833 (0.0000)",
    ]  # fmt: skip
    assert "drift.response = 0.25" in page.inner_text("#scenario-2")
    assert "Up to 40 participants" in page.inner_text("#design-1")
    assert cells(page, "#provenance tr")[0] == ["Seed", "7"]
    assert all(text in page.inner_text("#provenance") for text in ("numpy", *map(design_hash, designs)))
    assert page.locator("svg.plot").count() == 5
    assert (asked, page.problems) == ([], [])
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_users_names_stay_text(page):  # noqa: F811
    arms, name = ["<b>A</b>", "$x^2$ & _y"], "<i>null</i>"
    page.set_content(
        report(
            [small(title="<script>1</script>", arms=arms)],
            [Scenario(name=name, truth={"response": dict.fromkeys(arms, 0.3)})],
        )
    )
    assert page.locator("script, b, i").count() == 0
    assert page.inner_text("h1") == "<script>1</script>"
    assert {*arms, name} <= set(page.locator("svg text").all_text_contents())


def test_two_designs_with_one_id_are_told_apart():
    html = report([small(), small(rule={"power": 0.5})], [NULL])
    assert "Design: thompson (1)" in html
    assert "Design: thompson (2)" in html


def test_designs_that_differ_only_in_their_adaptation_share_a_comparator():
    (equal,) = comparators([small(), small(id="softer", rule={"power": 0.5})])
    assert equal.allocation.rule == "fixed"
    assert comparators([small(), equal]) == comparators([equal]) == []


def test_a_design_other_than_the_one_simulated_is_refused():
    with pytest.raises(Refused, match="exactly as it was simulated, and lacks thompson"):
        simulation_report(simulate(small(), [NULL], 5, workers=1), [small(rule={"power": 0.5})])


def test_the_report_has_looks_effects_and_power_at_equal_error(page):  # noqa: F811
    designs, scenarios = [small(control="A"), design(id="plain", max_participants=10)], [CERTAIN, NULL]
    calibrations = at_equal_error(designs, scenarios, 0.1, 400, seed=1, workers=1)
    page.set_content(simulation_report(simulate(designs, scenarios, 50, seed=7), designs, scenarios, calibrations))

    assert cells(page, "#scenario-1 .looks tbody tr") == [["thompson", "1", "20.0", "100.0% (0.0)", "100.0%", "100.0%"]]
    # The posterior means are 11/12 and 1/12.
    [effect] = cells(page, "#scenario-1 .effects tbody tr")
    assert (effect[1:3], float(effect[3]), effect[4][1:5]) == (["B", "difference"], 1, "0.17")
    power, _, refused = cells(page, "#equal-error tbody tr")
    assert (power[1], power[3]) == ("certain", "100.0% (0.0)")
    assert "no stopping rule" in refused[1]
