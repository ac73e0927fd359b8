"""The web application in this process, and real daemons in their own."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from equipoise.daemon.app import create_app
from equipoise.daemon.logs import logging_to
from equipoise.service.permissions import SITE_ROLES, Grant
from tests.trials import csv, design

PASSWORD = "correct horse battery staple"
ROLES = ("site", "pharmacist", "coordinator", "statistician", "committee", "auditor", "safety", "admin")
ARMS = ["zanubrel", "placebo-tablet"]
TRIAL = "/v1/trials/masked"
SURVIVAL = {
    "covariates": {"age": {"unit": "years", "range": [0, 120], "centre": 60, "scale": 10}},
    "outcomes": {
        "death": {
            "type": "time_to_event",
            "better": "higher",
            "follow_up_days": 90,
            "assess_every_days": 1,
            "model": {"intervals": [30], "intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}},
        }
    },
}
"""Adds a covariate and a time to event to a design."""


def masked(masking="kit", **changes):
    table = {"id": "masked", "title": "A masked trial", "arms": ARMS, "sites": ["leeds", "york"], "masking": masking}
    return design(**table | {"strata": {"stage": ["1", "2"]}} | changes)


def kit_list(count, site="leeds"):
    return csv(("code", "arm", "site"), *((f"K-{site}-{n:04}", ARMS[n % 2], site) for n in range(count)))


def enrolment(participant, site="leeds", **more):
    return {"participant": participant, "site": site, "strata": {"stage": "1"}} | more


def add_account(accounts, home, name, role, trial="masked", site="leeds", password=PASSWORD):
    """Gives the account's token."""
    grant = Grant(role, None if role == "admin" else trial, (site,) if role in SITE_ROLES else ())
    accounts.add_user(home.owner, name, [grant], full_name=name.title(), password=password, waive_second_factor=True)
    return accounts.create_token(home.owner, name).token


class Api:
    """An account for each role in the trial "masked", named for the role. Site roles are at leeds."""

    def __init__(self, home, client, log):
        self.home, self.client, self._log = home, client, log
        self.accounts = client.app.state.accounts
        self.tokens = {}
        for role in ROLES:
            self.add(role, role)

    def add(self, name, role, **where):
        self.tokens[name] = add_account(self.accounts, self.home, name, role, **where)

    def request(self, who, method, path, key=None, **options):
        """A path without a leading slash is under the trial."""
        headers = {"Authorization": f"Bearer {self.tokens.get(who, who)}"} if who else {}
        headers |= {"Idempotency-Key": key} if key else {}
        url = path if path.startswith("/") else f"{TRIAL}/{path}"
        return self.client.request(method, url, headers=headers, **options)

    def get(self, who, path, **query):
        return self.request(who, "GET", path, params=query or None)

    def post(self, who, path, key=None, **body):
        return self.request(who, "POST", path, key, json=body)

    def start(self, masking="kit", kits=40, **changes):
        trial = self.home.start_trial(masked(masking, **changes))
        if masking == "kit":
            trial.import_kits(kit_list(kits))
        return trial

    @property
    def log(self):
        return [json.loads(line) for line in self._log]


@contextmanager
def in_process(home):
    from starlette.testclient import TestClient

    lines = []
    with logging_to(lines.append), TestClient(create_app(home)) as client:
        yield Api(home, client, lines)


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


class Daemon:
    """`equipoise serve` on a loopback port, which it keeps when it is started again."""

    def __init__(self, folder, environment=None, program=("-m", "equipoise")):
        self.folder, self.port, self.process = folder, 0, None
        self._environment, self._program = environment, program
        self._log = folder / "daemon.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        lines = self._log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def start(self):
        command = [sys.executable, *self._program, "serve", "--home", self.folder, "--port", str(self.port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._environment)

    def wait(self):
        """Until it is ready."""

        def port():
            assert self.process.poll() is None, self._log.read_text()
            return next((line["port"] for line in self.log if line["event"] == "serving"), None)

        self.port = eventually(port)
        with self.client() as client:
            eventually(lambda: client.get("/readyz").is_success)
        return self

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
