"""Designs with a regression, and their data as a model is given them."""

import csv

import numpy as np

from equipoise.design import checked_design, load_design
from equipoise.models.dataset import Dataset, LookData
from equipoise.models.regression import Regression
from tests.trials import SHARED_DATA

SHARED = SHARED_DATA.parent

OUTCOMES = {
    "binary": {},
    "continuous": {"unit": "points", "range": [-1e9, 1e9]},
    "ordinal": {"levels": ["a", "b", "c", "d"]},
    "time_to_event": {"follow_up_days": 100, "assess_every_days": 1},
}
BASELINES = {
    "binary": {"intercept": {"mean": -0.5, "sd": 1.5}},
    "continuous": {"intercept": {"mean": 0.5, "sd": 2}, "residual": {"scale": 2}},
    "ordinal": {"baseline": {"alpha": 1}},
    "time_to_event": {"intercept": {"mean": -4.5, "sd": 1}, "intervals": [30]},
}
EVERY_TERM = {
    "adjust": {"severity": 0.7, "age": 0.4},
    "site": {"scale": 0.5},
    "time": {"participants": 4, "scale": 0.3},
    "subgroups": {"by": "severity", "scale": 0.5},
}


def document_of(kind="binary", arms=2, control=True, outcome=(), **model):
    names = [f"arm{place}" for place in range(arms)]
    model = BASELINES[kind] | {"effect": {"mean": 0, "sd": 1}} | model
    return {
        "id": "test",
        "title": "A regression",
        "arms": names,
        **({"control": names[0]} if control else {}),
        "max_participants": 400,
        "masking": "open",
        "strata": {"severity": ["mild", "moderate", "severe"]},
        "covariates": {"age": {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}},
        "outcomes": {
            "y": {"type": kind, "better": "higher", "follow_up_days": 0}
            | OUTCOMES[kind]
            | dict(outcome)
            | {"model": {key: value for key, value in model.items() if value is not None}}
        },
        "allocation": {"rule": "best", "target": "y", "burn_in": 100, "update_every": 100, "min_share": 0.01},
    }


def design_of(*arguments, **keys):
    return checked_design(document_of(*arguments, **keys))


def dataset_of(arm, value, *, days=None, counted=True, group=0, site=0, day=0.0, era=0, strata=None, covariates=None):
    """From arrays[participant] or [B, participant]. A single value stands for everyone."""
    shape = np.atleast_2d(value).shape

    def spread(given, dtype):
        return np.array(np.broadcast_to(given, shape), dtype)

    return Dataset(
        enrolled=spread(True, bool),
        counted=spread(counted, bool),
        value=spread(value, float),
        days=None if days is None else spread(days, float),
        arm=spread(arm, int),
        group=spread(group, int),
        strata={name: spread(levels, int) for name, levels in (strata or {"severity": 0}).items()},
        covariates={name: spread(values, float) for name, values in (covariates or {"age": 70}).items()},
        site=spread(site, int),
        day=spread(day, float),
        era=spread(era, int),
    )


def posterior_of(design, dataset, *, exact=True, groups=None, outlook=None, repeat=()):
    groups = np.ones((1, len(design.arms)), bool) if groups is None else np.array(groups, bool)
    data = LookData(
        groups=groups,
        subgroups=np.zeros(len(groups), int),
        tallies={},
        enrolled=dataset.enrolled.sum(1),
        participants=lambda target, ids: dataset,
        ids=np.arange(len(dataset.value)),
        outlook=outlook,
    )
    return Regression(design, design.target, exact=exact).posterior(data, repeat)


def everyone(design, rows=1):
    return np.ones((rows, len(design.arms)), bool)


def simulated(kind, participants, seed, *, arms=2, rows=1, sites=3, levels=4):
    """Outcomes that depend on the arm, the age, the site and the time."""
    random, shape = np.random.RandomState(seed), (rows, participants)  # its streams are the same in every NumPy
    arm, site, age = random.randint(0, arms, shape), random.randint(0, sites, shape), random.randint(50, 90, shape)
    eta = (
        0.5 * arm / arms + 0.03 * (age - 70) + 0.4 * random.normal(size=sites)[site] + np.linspace(0, 0.5, participants)
    )
    latent, days = eta + random.logistic(size=shape), None
    if kind == "time_to_event":
        time, seen = random.exponential(90 * np.exp(-eta)), random.uniform(20, 150, shape).clip(max=100)
        value, days = time <= seen, np.minimum(time, seen)
    elif kind == "ordinal":
        value = np.searchsorted(np.linspace(-2, 2, levels - 1), latent)
    else:
        value = latent > 1 if kind == "binary" else latent
    strata = {"severity": random.randint(0, 3, shape)}
    return dataset_of(arm, value, days=days, site=site, strata=strata, covariates={"age": age})


def real_case(name):
    """One of the designs in ../shared, with its data in file order."""
    design = load_design(SHARED / "designs" / "models" / f"{name}.toml")
    if name == "arrest":
        return design, dataset_of([0] * 15 + [1] * 14, [1] + [0] * 14 + [1] * 6 + [0] * 8)
    file, arm, outcome, site = {
        "indo": ("indo_rct", "rx", "outcome", "site"),
        "cdystonia": ("cdystonia", "treat", "twstrs_w4", "site"),
        "ist-ordinal": ("ist", "RXHEP", "OCCODE", "HOSPNUM"),
        "ist-full": ("ist", "RXHEP", "ID14", "HOSPNUM"),
        "veteran": ("veteran", "trt", "status", "trt"),
    }[name]
    with (SHARED / "data" / f"{file}.csv").open() as text:
        rows = list(csv.DictReader(text))[: 400 if name == "ist-ordinal" else None]
    (kind,) = design.outcomes.values()
    values = [kind.parse(row[outcome]) if row[outcome] else None for row in rows]
    return design, dataset_of(
        [design.arms.index(row[arm].replace("H", "M")) for row in rows],
        [design.target.cells.get((value,), value or 0) for value in values],
        counted=[value is not None for value in values],
        days=[float(row["time"]) for row in rows] if name == "veteran" else None,
        site=np.unique([row[site] for row in rows], return_inverse=True)[1],
        strata={factor: [levels.index(row[factor]) for row in rows] for factor, levels in design.strata.items()},
        covariates={covariate: [float(row[covariate]) for row in rows] for covariate in design.covariates},
    )
