"""Each feature through Python, the command line and HTTP, on trials of a usual size and of ten times that.

    python -m benchmarks.features [PARTICIPANTS...]

Python and HTTP are warm, and a quick call is timed twice for the better time. The command line starts cold, as it
always does. A signed request over HTTP includes the check of its password. The trials are in features_trials.py.
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import count
from pathlib import Path

import equipoise
from benchmarks.features_trials import SCENARIOS
from equipoise.service.accounts import Accounts
from tests.daemon.serving import Daemon, add_account, eventually
from tests.trials import Clock

SIZES = (1_000, 10_000)
QUICK_SECONDS = 0.3


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def build(size, folder):
    """Build every scenario's trial in one home. Each recruits over a year that ended some weeks ago."""
    for build_trial, _ in SCENARIOS:
        clock = Clock(datetime.now(UTC) - timedelta(days=400))
        with equipoise.open_home(folder / "home", clock=clock) as home:
            build_trial(home, clock, size)


class Timer:
    """Times a feature through each interface. Every call gets a new turn, so no write is a repeat."""

    def __init__(self, home, client):
        self._home, self._client = home, client
        self._accounts, self._turns = Accounts(home), count(1)
        self._token = cache(self._new_token)

    def row(self, feature):
        return [self._warm(self._python, feature), self._command(feature), self._warm(self._http, feature)]

    def _warm(self, timing, feature):
        first = timing(feature)
        return min(first, timing(feature)) if first and first < QUICK_SECONDS else first

    def _python(self, feature):
        return seconds(feature(next(self._turns)).python)

    def _command(self, feature):
        arguments = map(str, feature(next(self._turns)).command)
        command = [sys.executable, "-m", "equipoise", "--home", self._home.path, *arguments]
        return seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))

    def _http(self, feature):
        if (request := feature(next(self._turns)).request) is None:
            return None
        headers = {"Authorization": f"Bearer {self._token(request.role, request.trial, request.site)}"}

        def send():
            url = f"/v1/trials/{request.trial}/{request.path}"
            response = self._client.request(request.method, url, headers=headers, **request.options)
            assert response.is_success, response.text

        return seconds(send)

    def _new_token(self, role, trial, site):
        return add_account(self._accounts, self._home, f"{role}-{next(self._turns)}", role, trial, site)


def measure(size, folder):
    build(size, folder)
    with equipoise.open_home(folder / "home") as home, Daemon(home.path) as daemon, daemon.wait().client() as client:
        eventually(lambda: any(line["event"] == "nightly check" for line in daemon.log))
        timer = Timer(home, client)
        print(f"\n{f'{size:,} participants, seconds':<48}{'Python':>8}{'CLI':>8}{'HTTP':>8}")
        for _, features in SCENARIOS:
            print(features.__doc__)
            for name, feature in features(home, size, folder).items():
                cells = ("-" if taken is None else f"{taken:.3f}" for taken in timer.row(feature))
                print(f"  {name:<46}" + "".join(f"{cell:>8}" for cell in cells), flush=True)


def main():
    os.environ.pop("EQUIPOISE_DATABASE_URL", None)
    with tempfile.TemporaryDirectory() as scratch:
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):  # an installed package has its bytecode
            os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{scratch}/bytecode")
        for size in map(int, sys.argv[1:] or SIZES):
            (folder := Path(scratch, str(size))).mkdir()
            measure(size, folder)


if __name__ == "__main__":
    main()
