"""The exported Stan programs. The campaign needs CmdStan, whose folder is named by $CMDSTAN."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from equipoise.models.regression.stan import stan_files
from equipoise.models.seam import Scope
from tests.models.regression.cases import (
    EVERY_TERM,
    OUTCOMES,
    dataset_of,
    design_of,
    everyone,
    posterior_of,
    real_case,
    simulated,
)
from tests.models.regression.test_accuracy import assert_accurate
from tests.trials import needs_real_data

DRAWS, BATCHES = 40_000, 40


def test_the_data_are_those_of_the_counted_and_concurrent_participants():
    design = design_of("ordinal", 3, **EVERY_TERM | {"time": {"participants": 2, "scale": 0.3}})
    dataset = dataset_of(
        [0, 1, 2, 0],
        [3, 0, 1, 2],
        counted=[True, False, True, True],
        group=[0, 1, 1, 1],
        site=[4, 0, 7, 4],
        strata={"severity": [0, 1, 2, 1]},
        covariates={"age": [60, 70, 75, 90]},
    )
    posterior = posterior_of(design, dataset, groups=[[1, 1, 0], [1, 1, 1]])
    assert json.loads(stan_files(posterior)["data.json"])["y"] == [4, 2, 3]
    files = stan_files(posterior, concurrent=np.array([True, False, True]))
    assert json.loads(files["data.json"]) == {
        **{"N": 2, "arm": [3, 1], "compared": [1, 0, 1], "y": [2, 3], "x1": [0.5, 2], "x2": [0, 1], "x3": [1, 0]},
        **{"sites": 2, "site": [2, 1], "periods": 2, "period": [2, 2], "subgroup": [3, 2]},
    }
    posterior.best(np.array([[True, False, True]]), Scope(concurrent=True))
    assert posterior.fits()[0].digest in files["model.stan"]


def run_stan(posterior, folder):
    """Each column of CmdStan's draws, by name."""
    for name, text in stan_files(posterior).items():
        (folder / name).write_text(text, encoding="utf-8")
    subprocess.run(["make", "-s", "-C", os.environ["CMDSTAN"], folder / "model"], check=True)
    arguments = f"sample num_samples={DRAWS} adapt delta=0.95 data file=data.json random seed=1 output file=draws.csv"
    subprocess.run([folder / "model", *arguments.split()], cwd=folder, check=True, capture_output=True)
    names, *rows = (line for line in Path(folder, "draws.csv").read_text().splitlines() if not line.startswith("#"))
    return dict(zip(names.split(","), np.loadtxt(rows, delimiter=",").T, strict=True))


def mean_and_error(draws):
    """Of draws[arm, draw], by batch means."""
    batches = draws.reshape(len(draws), BATCHES, -1).mean(-1)
    return batches.mean(-1), batches.std(-1, ddof=1) / np.sqrt(BATCHES)


@pytest.mark.campaign
@pytest.mark.skipif("CMDSTAN" not in os.environ, reason="CmdStan is not installed")
@pytest.mark.parametrize(
    "name",
    [
        *OUTCOMES,
        *(
            pytest.param(name, marks=needs_real_data)
            for name in ("arrest", "indo", "cdystonia", "ist-ordinal", "veteran")
        ),
    ],
)
def test_cmdstan_agrees_within_monte_carlo_error(name, tmp_path):
    if name in OUTCOMES:
        terms = EVERY_TERM | {"time": {"participants": 30, "scale": 0.3}}
        terms |= {"site": {"sd": 0.4}} if name == "ordinal" else {}
        design = design_of(name, 3, control=name != "binary", **terms)
        dataset = simulated(name, 150, seed=1, arms=3, sites=12)
    else:
        design, dataset = real_case(name)
    posterior = posterior_of(design, dataset)
    draws = run_stan(posterior, tmp_path)

    def columns(prefix):
        return np.array([draws[f"{prefix}.{arm + 1}"] for arm in range(len(design.arms))])

    compared = [(posterior.estimates(Scope()), columns("arm_mean"))]
    for subgroup in (None, *range(posterior.terms.subgroups)):
        prefix = "{}" if subgroup is None else f"subgroup_{{}}.{subgroup + 1}"
        best = posterior.best(everyone(design), Scope(subgroup))[0]
        assert_accurate(best, *mean_and_error(columns(prefix.format("best"))))
        compared.append((posterior.effects(Scope(subgroup)), columns(prefix.format("effect"))))
    for found, expected in compared:
        mean, error = mean_and_error(expected)
        assert (abs(found.mean[0] - mean) <= 0.02 * expected.std(-1) + 3 * error).all()
        np.testing.assert_allclose(found.sd[0], expected.std(-1), rtol=0.03)
