"""The REDCap connector: the time from a trigger to the kit in REDCap, and a reconciliation of a large project.

Run: python -m benchmarks.redcap [RECORDS]. REDCap is the tests' stand-in on loopback, so no figure includes the time
that a real server takes to answer. The connector's own rate limit is in force.
"""

import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import equipoise
from tests.daemon.serving import Daemon, eventually
from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import Study, example_design, example_server
from tests.trials import csv

TRIGGERS = 10
TRIGGER_TARGET, RECONCILE_TARGET = 2, 60


def time_triggers(folder, server, count):
    seconds = []
    with equipoise.open_home(folder) as home:
        study = Study(home, server, example_design(masking="kit"))
        with Daemon(home.path, os.environ.copy()) as daemon, daemon.wait().client() as client:
            eventually(lambda: study.status().polled_at)
            path = study.status().trigger_path
            for name in map(str, range(count)):
                time.sleep(1.5)  # faster arrivals than this, kept up, would wait for the rate limit
                study.enrol(name)
                started = time.perf_counter()
                client.post(path, data={"record": name}).raise_for_status()
                eventually(lambda name=name: study.answer(name)[0])
                seconds.append(time.perf_counter() - started)
    print(f"trigger to kit: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s of {count}")
    return max(seconds)


def time_reconciliation(folder, server, count):
    with equipoise.open_home(folder) as home, ThreadPoolExecutor(1) as background:
        study = Study(home, server, example_design(masking="pharmacist", max_participants=count + 10_000))
        rows = [(f"P{number}", "Leeds", ("placebo", "active")[number % 2], "mild") for number in range(count)]
        study.trial.import_history(csv(("participant", "site", "arm", "severity"), *rows))
        for number in range(count):
            study.enrol(f"P{number}")
            study.follow_up(f"P{number}", number % 3 // 2)
        for label in ("first run, which writes every answer and stores every outcome", "reconciliation"):
            server.requests.clear()
            started, waits = time.perf_counter(), []
            run = background.submit(study.reconcile)
            while not run.done():
                asked = time.perf_counter()
                study.trial.randomize(f"{label[0]}{len(waits)}", "York", {"severity": "mild"})
                waits.append(time.perf_counter() - asked)
                time.sleep(0.1)
            lasted = time.perf_counter() - started
            assert not [record for record, _ in run.result() if record.startswith("P")]
            print(
                f"{label}, {count:,} records: {lasted:.1f} s, {len(server.requests)} requests; draws meanwhile: "
                f"median {1000 * statistics.median(waits):.0f} ms, slowest {1000 * max(waits):.0f} ms"
            )
        assert study.outcome("P2") == 1
    return lasted


def main(count):
    os.environ |= {"REDCAP_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as scratch:
        with example_server(lambda: datetime.now(UTC)) as server:
            slowest = time_triggers(Path(scratch, "triggers"), server, min(TRIGGERS, max(count // 100, 1)))
        with example_server(lambda: datetime.now(UTC)) as server:
            lasted = time_reconciliation(Path(scratch, "large"), server, count)
    return int(slowest > TRIGGER_TARGET or lasted > RECONCILE_TARGET)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
