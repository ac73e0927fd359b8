import xml.etree.ElementTree as ET

import numpy as np
import pytest

from equipoise.design import checked_design
from equipoise.reports.regression import regression_plots
from tests.models.regression.cases import EVERY_TERM, dataset_of, design_of, document_of, posterior_of, simulated


def texts(plot):
    return [text for text in map(str.strip, ET.fromstring(plot.replace("xlink:", "")).itertext()) if text]


def test_the_report_finds_the_hazards_and_the_step_in_time_that_made_the_data():
    """The hazard is 0.01 a day on the control, halves on treatment, and doubles after 2,000 participants."""
    arm, late = np.arange(4000) % 2, np.arange(4000) >= 2000
    time = -np.log((np.arange(4000) // 2 % 1000 + 0.5) / 1000) / (0.01 * 0.5**arm * 2.0**late)
    design = design_of("time_to_event", time={"participants": 2000, "sd": 1})
    report = posterior_of(design, dataset_of(arm, time < 100, days=time.clip(max=100))).report()
    assert list(report.terms) == ["log hazard, days 0 to 30", "log hazard, days 30 to 100"]
    found = [each.mean for each in (*report.terms.values(), report.effects[1].effect, *report.trend.values())]
    assert found == pytest.approx(np.log([0.01, 0.01, 0.5, 1, 2]), abs=0.01)
    assert [(row.participants, row.events) for row in report.effects] == [(2000, 632 + 865), (2000, 393 + 632)]
    for curve, hazard in zip(report.survival, (0.02, 0.01), strict=True):
        assert [each.mean for each in curve.chances] == pytest.approx(np.exp(-hazard * np.array(curve.days)), abs=0.005)
    (_, forest), (_, trend), (_, survival) = regression_plots(report)
    assert "Hazard ratio against arm0" in texts(forest) and any(text.startswith("0.5 (") for text in texts(forest))
    assert "Period" in texts(trend) and {"arm0", "arm1"} <= set(texts(survival))


def test_the_forest_plot_has_a_row_for_each_subgroup_and_names_stay_text():
    document = document_of("continuous", control=False, **EVERY_TERM | {"time": None})
    document["arms"] = ["<b>$x$", "_low"]
    dataset = simulated("continuous", 30, seed=1)
    dataset.strata["severity"][:] %= 2
    report = posterior_of(checked_design(document), dataset).report()
    assert {"residual sd", "site sd", "subgroups sd", "severity = severe", "(age - 70) / 10"} < set(report.terms)
    ((_, forest),) = regression_plots(report)
    assert {"<b>$x$, severe (n = 0)", f"_low, overall (n = {dataset.arm.sum()})"} < set(texts(forest))
