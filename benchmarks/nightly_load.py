"""Randomizations over HTTP while the daemon checks a large trial, beside the same when it is idle.

Run: python -m benchmarks.nightly_load [FOLDER]. The trial is built in FOLDER, or taken from there if it exists.
"""

import multiprocessing
import os
import secrets
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

import equipoise
from benchmarks.trials import large_design, large_trial
from equipoise.daemon import scheduler, server
from equipoise.service.accounts import Accounts
from equipoise.service.nightly import run_nightly
from equipoise.service.permissions import Grant
from tests.receivers import free_port

PARTICIPANTS = 100_000
CLIENTS = 4


def not_yet(jobs):
    pass


def daemon(folder, port, pipe):
    """The real one, except that the benchmark says when the night has come."""
    home = equipoise.open_home(folder)
    scheduler.Jobs.nightly = not_yet

    def check():
        pipe.recv()
        pipe.send(run_nightly(home, force=True))

    threading.Thread(target=check, daemon=True).start()
    with (folder / "daemon.log").open("w") as log:
        os.dup2(log.fileno(), 2)
        server.serve(home, port=port)


def prepared(folder):
    """Gives a site's token."""
    with equipoise.open_home(folder) as home:
        if not home.trial_ids():
            large_trial(home, PARTICIPANTS, large_design(2 * PARTICIPANTS))
        home.log("four-arm").past.update()  # as a daemon that had been running would have
        accounts, name = Accounts(home), f"site-{secrets.token_hex(4)}"
        accounts.add_user(home.owner, name, [Grant("site", "four-arm", ("main",))])
        return accounts.create_token(home.owner, name).token


def measure(label, client, finished):
    def randomizing(_):
        seconds = []
        while not finished():
            started, enrolment = time.perf_counter(), {"participant": secrets.token_hex(8), "site": "main"}
            client.post("/v1/trials/four-arm/randomizations", json=enrolment).raise_for_status()
            seconds.append(time.perf_counter() - started)
        return seconds

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        waits = 1000 * np.concatenate(list(clients.map(randomizing, range(CLIENTS))))
    lasted = time.perf_counter() - started
    middle, slow, slowest = np.percentile(waits, [50, 99, 100])
    print(
        f"{label}, {lasted:.1f} s: {len(waits) / lasted:,.0f} a second;"
        f" median {middle:.0f} ms, p99 {slow:.0f} ms, slowest {slowest:.0f} ms",
        flush=True,
    )


def after(seconds):
    until = time.monotonic() + seconds
    return lambda: time.monotonic() > until


def is_ready(client):
    try:
        return client.get("/readyz").is_success
    except httpx.ConnectError:
        return False


def main(folder):
    headers, port = {"Authorization": f"Bearer {prepared(folder)}"}, free_port()
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=daemon, args=(folder, port, theirs))
    process.start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False) as client:
            while process.is_alive() and not is_ready(client):
                time.sleep(0.05)
            measure("warming up", client, after(0.5))
            measure("idle", client, after(2))
            ours.send("night")
            measure(f"during the check of {PARTICIPANTS:,} participants", client, ours.poll)
        run = ours.recv()
        assert run.ok and not run.summary.notices, run.details
    finally:
        process.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
