"""Real trials' data through a live trial: imported, analysed, carried on, and audited from a bundle."""

import json

import pytest

from equipoise.audit.bundle import audit_bundle
from equipoise.design import load_design
from equipoise.intake import Reading
from tests.models.regression.cases import SHARED, needs_real_data
from tests.models.regression.test_accuracy import PUBLISHED, assert_accurate
from tests.trials import csv

IST = {"participant": "row", "arm": "RXHEP", "site": "HOSPNUM"}
FILES = {
    "indo": ("indo_rct", Reading({"participant": "id", "arm": "rx"})),
    "cdystonia": ("cdystonia", Reading({"participant": "uid", "arm": "treat"})),
    "ist-ordinal": ("ist", Reading(IST, {"arm": {"H": "M"}})),
    "ist-full": ("ist", Reading(IST, {"arm": {"H": "M"}})),
    "veteran": (
        "veteran",
        Reading({"participant": "row", "arm": "trt", "site": "prior", "death": "status", "death_days": "time"}),
    ),
}


def history_of(name):
    if name == "arrest":
        rows = (f"P{n},main,{'ACLS' if n < 15 else 'ECMO'},{int(n == 0 or n > 22)}" for n in range(29))
        return csv("participant,site,arm,survival", *rows), None
    file, reading = FILES[name]
    lines = (SHARED / "data" / f"{file}.csv").read_bytes().splitlines()
    return b"\n".join(lines[: 401 if name == "ist-ordinal" else None]), reading


@needs_real_data
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.campaign] * (name == "ist-full")) for name in PUBLISHED]
)
def test_a_real_trial_gives_its_figures_goes_on_and_audits_clean(name, home, clock, tmp_path):
    design = load_design(SHARED / "designs" / "models" / f"{name}.toml")
    trial = home.start_trial(design)
    trial.import_history(*history_of(name))
    clock.advance(days=1001)
    status = trial.status()
    by_subgroup = list(status.subgroups.values()) if status.subgroups else [status.arms]
    for arms, (best, error, means, sds) in zip(by_subgroup, PUBLISHED[name], strict=True):
        assert_accurate([arm.prob_best for arm in arms.values()], best, error)
        for arm, mean, sd in zip(list(arms.values())[1:], means, sds, strict=True):
            assert (arm.effect.mean, arm.effect.sd) == pytest.approx((mean, sd), abs=0.02 * sd)

    trial.export_stan(tmp_path / "stan")
    assert json.loads((tmp_path / "stan" / "data.json").read_text())["N"] == status.model.participants
    strata = {factor: levels[-1] for factor, levels in design.strata.items()}
    for number in range(3):
        trial.randomize(f"new-{number}", site="main", strata=strata)
    trial.export_bundle(tmp_path / "bundle.zip")
    audit = audit_bundle(tmp_path / "bundle.zip")
    assert audit.findings == [] and audit.decisions == 3 and trial.status().looks == 1
