"""The demo: from this checkout, served, and from an installed package."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from tests.cli.processes import COMMAND
from tests.trials import ROOT


def test_a_kept_demo_is_a_trial_to_carry_on_with(cli, monkeypatch):
    monkeypatch.setenv("EQUIPOISE_DATABASE_URL", "sqlite:///live.db")
    made = cli.json("demo --home kept")
    assert not Path("live.db").exists()
    assert (made["audit"]["ok"], made["audit"]["decisions"], made["replay"]["method"]) == (True, 180, "adaptive")
    monkeypatch.delenv("EQUIPOISE_DATABASE_URL")
    monkeypatch.setenv("EQUIPOISE_HOME", "kept")
    assert cli.json("participant list demo --overdue")["total"] > 0
    assert "drop high-dose: waiting" in cli("trial verdict list demo").out
    assert "transcription error" in cli(f"events demo --participant {made['corrected']}").out
    assert "kit" in cli.json("randomize demo P-181 --site york --stratum severity=mild")


def test_the_demo_leaves_a_home_untouched(cli, monkeypatch):
    cli.start("thompson")
    monkeypatch.setenv("EQUIPOISE_HOME", "equipoise-home")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    shown = cli("demo --home equipoise-home").out
    assert all(words in shown for words in ("Verified. P-180", "PASSED.", "untouched"))
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answering(url, child):
    while child.poll() is None:
        try:
            return httpx.get(url, follow_redirects=True, trust_env=False)
        except httpx.ConnectError:
            time.sleep(0.05)
    raise AssertionError("The server has ended.")


def test_the_served_demo_has_an_account_for_each_role_and_cleans_up(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    port = free_port()
    with subprocess.Popen(
        [*COMMAND, "demo", "--serve", "--port", str(port), "--json"], stdout=subprocess.PIPE
    ) as child:
        try:
            page = answering(f"http://127.0.0.1:{port}/", child)
        finally:
            child.send_signal(signal.SIGTERM)
        served = json.load(child.stdout)
    assert (page.status_code, 'type="password"' in page.text) == (200, True)
    assert len(set(served["passwords"].values())) == 8
    assert (child.returncode, list(tmp_path.iterdir())) == (0, [])


def test_serving_on_a_port_that_is_taken_is_refused(cli):
    cli("init")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for words in (["serve"], ["demo", "--serve"]):
            assert port in cli.refusal("", *words, "--port", port)


@pytest.mark.campaign
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_outside_the_checkout(tmp_path, source):
    """In a new environment, so it needs a package index."""
    if source == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")

    def run(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout

    run(sys.executable, "-m", "venv", "env")
    pip, package = tmp_path / "env/bin/pip", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    run(pip, "install", "--no-compile", package)
    command = tmp_path / "env/bin/equipoise"
    assert "PASSED." in run(command, "demo", "--home", "kept")
    run(command, "audit", "demo", "--home", "kept", "--report", "audit.html")
    run(command, "design", "new", "new.toml")
