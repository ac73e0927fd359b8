"""Regression fits on one core: each family, the real trials, a simulation, and rstanarm beside them.

    python -m benchmarks.regression [families] [real] [simulation] [peer]

The real trials need ../shared, and the peer needs R's rstanarm; each is skipped where it is absent. A fit is timed
from the participants' data to P(best) in every subgroup, with its points not yet made. Importing SciPy is left out.
The exit status is 1 if a target is missed.
"""

import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import scipy.stats  # noqa: F401
from threadpoolctl import threadpool_limits

from equipoise.design import Design, load_design
from equipoise.models.dataset import Dataset
from equipoise.models.seam import Scope
from equipoise.simulation import Scenario, simulate
from equipoise.stats.glm import points
from tests.models.regression import cases

TIMES_RSTANARM, LARGEST_SECONDS, LARGEST_MB, TRIALS_A_SECOND = 100, 10, 1000, 500


def seconds_to_fit(design: Design, dataset: Dataset, *, exact: bool = True) -> float:
    points.forget()
    began = time.perf_counter()
    posterior = cases.posterior_of(design, dataset, exact=exact)
    for subgroup in range(len(design.subgroups)):
        assert np.isfinite(posterior.best(cases.everyone(design, len(dataset.value)), Scope(subgroup))).all()
    return time.perf_counter() - began


def families() -> bool:
    print("Three arms; a factor, a covariate, 20 sites, ten periods and three subgroups")
    print("outcome         live, 1,000  live, 10,000  simulated, 1,000")
    for kind in cases.OUTCOMES:
        times = []
        for size, rows in ((1000, 1), (10_000, 1), (1000, 50)):
            design = cases.design_of(
                kind, 3, **cases.EVERY_TERM | {"time": {"participants": size // 10, "scale": 0.25}}
            )
            dataset = cases.simulated(kind, size, seed=1, arms=3, rows=rows, sites=20)
            times.append(seconds_to_fit(design, dataset, exact=rows == 1) / rows)
        print(f"{kind:14}{times[0]:11.2f} s{times[1]:12.2f} s{1000 * times[2]:15.1f} ms")
    return True


def real() -> bool:
    for name in ("arrest", "indo", "cdystonia", "ist-ordinal", "veteran", "ist-full"):
        seconds = seconds_to_fit(*cases.real_case(name))
        print(f"{name:14}{seconds:8.3f} s")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"At most {megabytes:.0f} MB. The target for ist-full is {LARGEST_SECONDS} s and {LARGEST_MB} MB.")
    return seconds < LARGEST_SECONDS and megabytes < LARGEST_MB


def simulation(trials: int = 4000) -> bool:
    design = load_design(cases.SHARED / "designs" / "models" / "four-arm-time.toml")
    rates = []
    for name, truth in (("null", [0.25] * 4), ("staircase", [0.2, 0.25, 0.3, 0.35])):
        scenario = Scenario(name=name, truth={"response": dict(zip(design.arms, truth, strict=True))})
        began = time.perf_counter()
        simulate(design, [scenario], trials, seed=1, workers=1)
        rates.append(trials / (time.perf_counter() - began))
        print(f"four-arm-time, {name}: {rates[-1]:.0f} trials a second (target {TRIALS_A_SECOND})")
    return min(rates) >= TRIALS_A_SECOND


def peer() -> bool:
    if not shutil.which("Rscript") or subprocess.call(
        ["Rscript", "-e", "library(rstanarm)"], stderr=subprocess.DEVNULL
    ):
        print("rstanarm is not installed.")
        return True
    script, ratios = Path(__file__).with_name("regression_rstanarm.R"), {}
    for line in subprocess.check_output(["Rscript", script, cases.SHARED / "data"], text=True).splitlines():
        name, seconds, best = line.split()
        ours = seconds_to_fit(*cases.real_case(name))
        ratios[name] = float(seconds) / ours
        print(f"{name:12} rstanarm {float(seconds):6.1f} s (P = {best}), ours {ours:.3f} s: {ratios[name]:.0f}x")
    return ratios["indo"] >= TIMES_RSTANARM


def main() -> None:
    parts = {part.__name__: part for part in (real, families, simulation, peer)}
    names = sys.argv[1:] or list(parts)
    if not (cases.SHARED / "data").is_dir():
        print("../shared is absent, so only the families are timed.")
        names = ["families"]
    with threadpool_limits(1):
        missed = [name for name in names if not parts[name]()]
    sys.exit(f"Missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
