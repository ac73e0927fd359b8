"""`analyze` on one core, with its default 2,000 re-runs.

    python -m benchmarks.analysis [PARTICIPANTS ...]

Each trial has a hundred looks if it adapts. The time includes reading and checking the whole log.
"""

import sys
import tempfile
import time

from threadpoolctl import threadpool_limits

import equipoise
from benchmarks.trials import large_design, large_trial
from equipoise.design import checked_design


def designs(size):
    adaptive = large_design(size, update_every=max(size // 100, 30))
    yield "adaptive", adaptive
    strata = {"sex": ["f", "m"], "age": ["young", "middle", "old"], "stage": ["1", "2", "3", "4"]}
    for name, allocation, factors in (
        ("fixed", {"rule": "fixed"}, {}),
        ("blocks", {"rule": "blocks", "block_sizes": [8]}, {}),
        ("stratified", {"rule": "blocks", "block_sizes": [4, 8]}, strata),
        ("minimization", {"rule": "minimization", "p": 0.8}, strata),
    ):
        changes = {"id": name, "allocation": allocation | {"ratio": [1] * len(adaptive.arms)}, "strata": factors}
        yield name, checked_design(adaptive.document() | changes)


def measure(size):
    with tempfile.TemporaryDirectory() as folder, equipoise.open_home(folder) as home, threadpool_limits(1):
        for name, design in designs(size):
            trial = large_trial(home, size, design)
            trial.analyze(reps=1, workers=1)  # loads the libraries
            began = time.perf_counter()
            found = trial.analyze(seed=1, workers=1)
            seconds = time.perf_counter() - began
            assert found.randomization_test.p_value is not None
            print(f"{size:>9,} participants, {name:14}{seconds:7.2f} s", flush=True)


if __name__ == "__main__":
    for participants in map(int, sys.argv[1:] or (3000, 30_000)):
        measure(participants)
