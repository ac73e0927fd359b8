"""A replay and a past look at several points of a long trial, through Python, HTTP and the command line.

    python -m benchmarks.past_looks [PARTICIPANTS]

Each call starts from a snapshot that its process has not read before. Python also starts from a newly opened home.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import equipoise
from benchmarks.trials import large_trial
from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Grant
from tests.daemon.serving import Daemon, eventually

TRIAL = "four-arm"
SHARES = 0.1, 0.45, 0.97


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_python(path, method, argument):
    with equipoise.open_home(path) as home:
        getattr(home.trial(TRIAL), method)(argument)


def on_the_command_line(path, *arguments):
    command = [sys.executable, "-m", "equipoise", "--home", path, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def over_http(client, address):
    client.get(f"/v1/trials/{TRIAL}/{address}").raise_for_status()


def measure(size, path):
    with equipoise.open_home(path) as home:
        trial, accounts = large_trial(home, size), Accounts(home)
        home.nightly()
        accounts.add_user(home.owner, "statistician", [Grant("statistician", TRIAL)])
        token = accounts.create_token(home.owner, "statistician").token
        names = [f"P-{round(share * size):07d}" for share in SHARES]
        looks = [trial.replay(name).known.seq for name in names]
    work = [(f"replay {name}", "replay", name, [name], f"decisions/{name}") for name in names]
    work += [(f"status as of {seq}", "status", seq, ["--as-of", str(seq)], f"status?as_of={seq}") for seq in looks]
    with Daemon(path) as daemon:
        client = daemon.wait().client(token)
        eventually(lambda: client.get(f"/v1/trials/{TRIAL}/status").is_success)
        time.sleep(size / 10_000)  # the daemon checks the log when it starts
        print(f"{size:,} participants, seconds{'Python':>10}{'HTTP':>8}{'CLI':>8}")
        for title, method, argument, options, address in work:
            calls = [
                partial(in_python, path, method, argument),
                partial(over_http, client, address),
                partial(on_the_command_line, path, method, TRIAL, *options),
            ]
            print(f"  {title:<29}" + "".join(f"{seconds(call):8.2f}" for call in calls), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(scratch) / "home")
