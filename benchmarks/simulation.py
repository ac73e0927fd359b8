"""Simulated trials a second on one core, beside adaptr, and the gain from a second worker.

    python -m benchmarks.simulation [peers] [designs] [workers] [--exact]

adaptr is used if `Rscript` is on the path and finds it. Without it, its time is estimated from NumPy:
one of its trials took as long as 27 (four arms) or 225 (two arms) estimates of P(best) from 5,000 draws.
The exit status is 1 if a target is missed.
"""

import shutil
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

from equipoise.design import Design, load_design
from equipoise.simulation import Scenario, load_scenarios, simulate

EXAMPLES = Path(__file__).parents[1] / "examples"
TIMES_ADAPTR, TIMES_ONE_WORKER = {"four-arm": 300, "two-arm": 2000}, 1.7
TARGETS = {"five-arm": 1400, "utility": 2300, "ordinal": 3800, "two-arm": 10_000, "four-arm-time": 500, "esett": 200}
"""Trials a second."""
EXACT = "--exact" in sys.argv


def example(name: str, **changes: object) -> Design:
    document = load_design(EXAMPLES / f"{name}.toml").document()
    allocation = document["allocation"] | changes.pop("allocation", {})
    return Design.model_validate(document | changes | {"allocation": allocation})


def scenario(arms: list[str], others: dict | None = None, **truth: list) -> Scenario:
    by_arm = {name: dict(zip(arms, values, strict=True)) for name, values in truth.items()}
    return Scenario(name="benchmark", truth=by_arm, **(others or {}))


def cases() -> dict[str, tuple[Design, Scenario, int]]:
    """Each design, its scenario, and enough trials to time."""
    four, five, utility = example("four-arm"), example("five-arm"), example("utility")
    staircase = load_scenarios(EXAMPLES / "four-arm.scenarios.toml", four)[1]
    two = example("thompson", allocation={"burn_in": 20})
    measured = {"type": "continuous", "better": "higher", "follow_up_days": 0, "unit": "kg", "range": [-9, 9]}
    unknown = measured | {"prior": {"mean": 0, "n": 1, "sd": 1, "df": 2}}
    known = measured | {"sd": 1, "prior": {"mean": 0, "sd": 3}}
    means = scenario(four.arms, response=[{"mean": step / 10, "sd": 1} for step in range(4)])
    graded = {"type": "ordinal", "better": "higher", "follow_up_days": 0, "prior": {"alpha": 0.5}}
    graded |= {"levels": list("01234"), "scores": [0, 1, 2, 3, 4]}
    grades = [[0.2 - step / 50, 0.2, 0.2, 0.2, 0.2 + step / 50] for step in range(4)]
    delayed = {"accrual_per_day": 2, "missing": {"toxicity": 0.05}, "correlation": {"response": {"toxicity": 0.3}}}
    strata = {"sex": ["f", "m"], "age": ["young", "middle", "old"], "stage": ["1", "2", "3", "4"]}

    def balanced(**allocation: object) -> Design:
        rule = {"ratio": [1, 1, 1, 1], **allocation}
        return Design.model_validate(four.document() | {"allocation": rule, "stopping": [], "strata": strata})

    model = {
        "intercept": {"mean": 0, "sd": 2},
        "effect": {"mean": 0, "sd": 1},
        "time": {"participants": 100, "scale": 0.25},
    }
    adjusted = {"type": "binary", "better": "higher", "follow_up_days": 0, "model": model}
    information = {
        "burn_in": 300,
        "block_sizes": [3],
        "weighting": "information",
        "suspend_below": 0.05,
        "min_share": 0,
    }
    looks = [400, 500, 600, 700]
    rules = [
        {"when": "best", "above": 0.975, "then": "win", "looks": looks},
        {
            "when": "predicted_win",
            "horizon": "max",
            "below": 0.05,
            "then": "stop",
            "needs": "all",
            "looks": looks,
            "at": "interim",
        },
    ]
    esett = example("four-arm", arms=["A", "B", "C"], max_participants=720, allocation=information, stopping=rules)

    return {
        "four-arm": (four, staircase, 32_000),
        "two-arm": (two, scenario(two.arms, response=[0.3, 0.5]), 32_000),
        "five-arm": (five, load_scenarios(EXAMPLES / "five-arm.scenarios.toml", five)[1], 8000),
        "continuous, t": (example("four-arm", outcomes={"response": unknown}), means, 4000),
        "continuous, normal": (example("four-arm", outcomes={"response": known}), means, 4000),
        "ordinal": (example("four-arm", outcomes={"response": graded}), scenario(four.arms, response=grades), 10_000),
        "utility": (
            utility,
            scenario(utility.arms, delayed, response=[0.3, 0.4, 0.5], toxicity=[0.05, 0.06, 0.1]),
            10_000,
        ),
        "four-arm-time": (example("four-arm", outcomes={"response": adjusted}), staircase, 1500),
        "esett": (esett, scenario(esett.arms, response=[0.5, 0.5, 0.6]), 1000),
        "blocks": (balanced(rule="blocks", block_sizes=[4, 8]), staircase, 4000),
        "minimization": (balanced(rule="minimization", p=0.8), staircase, 4000),
    }


def rate(design: Design, scenario: Scenario, reps: int, workers: int = 1) -> float:
    simulate(design, scenario, 2, seed=0, workers=1, exact=EXACT)
    start = time.perf_counter()
    simulate(design, scenario, reps, seed=1, workers=workers, exact=EXACT)
    return reps / (time.perf_counter() - start)


def peer_rate(name: str) -> tuple[str, float]:
    trials, estimates = {"four-arm": (150, 27), "two-arm": (15, 225)}[name]
    if shutil.which("Rscript"):
        script = Path(__file__).with_name("simulation_adaptr.R")
        ran = subprocess.run(["Rscript", script, name, str(trials)], capture_output=True, text=True, check=False)
        if ran.returncode == 0:
            return "adaptr", float(ran.stdout)
    rng, a, b = np.random.default_rng(0), [28, 30, 31, 33], [72, 70, 69, 67]
    seconds = timeit.timeit(lambda: np.bincount(rng.beta(a, b, (5000, 4)).argmax(1)), number=500) / 500
    return "the NumPy estimate of adaptr", 1 / (estimates * seconds)


def main(parts: list[str]) -> int:
    missed, every = False, cases()
    for name, case in every.items():
        if name in TIMES_ADAPTR and "peers" in parts:
            ours, (peer, theirs) = rate(*case), peer_rate(name)
            missed |= ours < TIMES_ADAPTR[name] * theirs
            print(f"{name:20}{ours:9,.0f} trials/s, {ours / theirs:,.0f}x {peer} ({theirs:.1f} trials/s)")
        elif "designs" in parts:
            ours = rate(*case)
            missed |= ours < TARGETS.get(name, 0)
            print(f"{name:20}{ours:9,.0f} trials/s" + (f" (target {TARGETS[name]:,})" if name in TARGETS else ""))
    if "workers" in parts:
        # One worker runs before and after, since a shared machine's speed wanders.
        runs = ((48_000, 1), (200_000, 2), (48_000, 1))
        before, two, after = (rate(*every["four-arm"][:2], *run) for run in runs)
        one = (before + after) / 2
        missed |= two < TIMES_ONE_WORKER * one
        print(f"{'two workers':20}{two:9,.0f} trials/s, {two / one:.2f}x one worker, start-up included")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main([part for part in sys.argv[1:] if part != "--exact"] or ["peers", "designs", "workers"]))
