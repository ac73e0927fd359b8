"""The deployment's files, each put to the real tool that reads it, where that is installed."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import threading
import tomllib
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from equipoise.daemon.metrics import Metrics
from equipoise.service.accounts import Accounts
from equipoise.service.settings import load_settings
from tests.daemon.serving import Daemon, add_account, eventually
from tests.databases import free_port
from tests.receivers import certified
from tests.trials import ROOT, design

DEPLOY = ROOT / "deploy"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def ran(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_every_dependency_is_pinned_to_a_version_that_the_package_allows():
    lines = [line for line in (DEPLOY / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[a-z0-9-]+==[\w.]+", line) for line in lines)
    pinned = dict(line.split("==") for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["postgres"]]):
        assert pinned[canonicalize_name(needed.name)] in needed.specifier


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "equipoise.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/equipoise/bin/equipoise", sys.executable))
    done = ran(tool("systemd-analyze"), "verify", "--man=no", unit)
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr


def test_compose_has_no_default_password_and_exposes_only_the_proxy(tmp_path):
    command = [tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "--env-file", DEPLOY / "env.example"]
    names = re.findall(r"(?m)^(\w+)=$", (DEPLOY / "env.example").read_text())
    filled = {name: f"value-of-{name}" for name in names}
    for name in names:
        done = ran(*command, "config", env=os.environ | filled | {name: ""})
        assert done.returncode and name in done.stderr
    done = ran(*command, "config", "--format", "json", env=os.environ | filled)
    services = json.loads(done.stdout)["services"]
    assert [name for name, service in services.items() if service.get("ports")] == ["proxy"]
    assert "log_parameter_max_length=0" in services["database"]["command"]
    assert "OWNER" not in str(services["equipoise"])
    assert load_settings(DEPLOY).daemon.trusted_proxies == [services["proxy"]["networks"]["front"]["ipv4_address"]]


def test_the_proxy_can_read_a_private_key_that_another_user_owns(tmp_path):
    """As in its container: root, with only the capabilities that Compose adds back."""
    if os.geteuid():
        pytest.skip("only root can act as the container does")
    added = re.search(r"cap_add: \[(.+?)\]", (DEPLOY / "compose.yaml").read_text())[1].lower().split(", ")
    key = certified(tmp_path)[1]
    key.chmod(0o600)
    os.chown(key, 1234, 1234)

    def reads(*capabilities):
        kept = ",".join(["-all", *(f"+{name}" for name in capabilities)])
        return ran(tool("setpriv"), f"--bounding-set={kept}", "--inh-caps=-all", "cat", key).returncode == 0

    assert (reads("net_bind_service"), reads(*added)) == (False, True)


@pytest.mark.campaign
def test_each_alerting_rule_is_set_off_by_the_daemons_own_metrics(home, tmp_path):
    """A real Prometheus scrapes one file for each state. The file of the daemon that is down is absent."""
    states = {
        "well": (1, 1, 3600),
        "DatabaseDown": (0, 0, 3600),
        "CannotWrite": (1, 0, 3600),
        "NoCleanCheck": (1, 1, 94_000),
    }
    for state, values in states.items():
        text = Metrics(home).text().decode()
        for name, value in zip(("database_up", "writable", "last_clean_check_age_seconds"), values, strict=True):
            text = re.sub(rf"(?m)^(equipoise_{name}) .+", rf"\1 {value}", text)
        (tmp_path / f"{state}.txt").write_text(text)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        targets = [
            {"targets": [f"127.0.0.1:{files.server_port}"], "labels": {"__metrics_path__": f"/{s}.txt", "state": s}}
            for s in [*states, "Down"]
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [f"{DEPLOY}/prometheus-rules.yaml"],
            "scrape_configs": [{"job_name": "equipoise", "static_configs": targets}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"

        def active():
            with suppress(httpx.ConnectError, json.JSONDecodeError):
                alerts = httpx.get(f"http://{address}/api/v1/alerts", trust_env=False).json()["data"]["alerts"]
                return {(alert["labels"]["alertname"], alert["labels"].get("state")) for alert in alerts}

        expected = {(f"Equipoise{state}", state) for state in ("Down", "DatabaseDown", "CannotWrite", "NoCleanCheck")}
        with subprocess.Popen([tool("prometheus"), f"--web.listen-address={address}"], cwd=tmp_path) as prometheus:
            try:
                eventually(lambda: active() == expected)
            finally:
                prometheus.kill()
                files.shutdown()


def test_a_site_randomizes_through_the_proxy_over_tls(home, tmp_path):
    caddy, certificate, port = tool("caddy"), certified(tmp_path)[1], free_port()
    home.start_trial(design())
    token = add_account(Accounts(home), home, "nurse-main", "site", "thompson", "main", password=None)
    (home.path / "settings.toml").write_text('[daemon]\ntrusted_proxies = ["127.0.0.1"]')
    with Daemon(home.path) as daemon:
        environment = {
            "HOME": str(tmp_path),
            "EQUIPOISE_DOMAIN": f"127.0.0.1:{port}",
            "EQUIPOISE_BIND": "127.0.0.1",
            "EQUIPOISE_TLS": f"{certificate} {certificate}",
            "EQUIPOISE_UPSTREAM": f"127.0.0.1:{daemon.wait().port}",
        }
        proxy = subprocess.Popen([caddy, "run", "--config", DEPLOY / "Caddyfile"], env=environment)
        trusting = ssl.create_default_context(cafile=certificate)
        try:
            with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trusting, trust_env=False) as client:

                def is_up():
                    assert proxy.poll() is None
                    with suppress(httpx.ConnectError):
                        return client.get("/readyz").is_success

                eventually(is_up)
                headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": "192.0.2.1"}
                path = "/v1/trials/thompson/randomizations"
                answer = client.post(path, json={"participant": "P1", "site": "main"}, headers=headers, timeout=60)
                assert (answer.status_code, "max-age" in answer.headers["Strict-Transport-Security"]) == (201, True)
                assert client.get("/metrics").status_code == 404
        finally:
            proxy.kill()
            proxy.wait()
        assert answer.json()["arm"] == home.trial("thompson").replay("P1").arm
        assert eventually(lambda: [line["client"] for line in daemon.log if line.get("status") == 201]) == ["127.0.0.1"]


@pytest.mark.campaign
def test_the_dockerfiles_own_commands_build_a_working_installation(tmp_path):
    """The first stage, in a scratch folder and with no container. It downloads the pinned packages."""
    source, target = tmp_path / "source", tmp_path / "installed"
    source.mkdir()
    allowed = re.findall(r"(?m)^!(.+)$", (ROOT / ".dockerignore").read_text())
    for verb, rest in re.findall(r"(?m)^(COPY|RUN) (.+)$", (DEPLOY / "Dockerfile").read_text().split("\nFROM ")[1]):
        if verb == "RUN":
            command = rest.replace("/opt/equipoise", str(target)).replace("python -m", f"{sys.executable} -m")
            done = ran(command, shell=True, cwd=source)
            assert done.returncode == 0, done.stdout + done.stderr
            continue
        *names, into = rest.split()
        (source / into).mkdir(exist_ok=True)
        for name in names:
            assert name in allowed
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / into, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / name, source / into)
    shutil.rmtree(source)
    (tmp_path / "home").mkdir()
    for arguments in (["db", "upgrade"], ["init"], ["trial", "start", ROOT / "examples/thompson.toml"], ["nightly"]):
        done = ran(target / "bin/equipoise", *arguments, "--home", "home", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert ran(target / "bin/python", "-c", "import equipoise.daemon.server, psycopg").returncode == 0
