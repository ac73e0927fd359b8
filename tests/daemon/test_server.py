"""`equipoise serve`, as a process of its own."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse

import pytest

from equipoise import open_home
from equipoise.daemon.server import serve
from equipoise.errors import Refused
from equipoise.service.accounts import Accounts
from tests.daemon.serving import TRIAL, Daemon, add_account, answer, enrolment, eventually, masked


@contextmanager
def serving(folder, settings=""):
    with open_home(folder) as home:
        home.start_trial(masked("open"))
        (folder / "settings.toml").write_text(settings)
        with Daemon(folder) as daemon:
            accounts, daemon.home = Accounts(home), home
            daemon.tokens = {r: add_account(accounts, home, r, r, password=None) for r in ("site", "coordinator")}
            yield daemon.wait()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


@contextmanager
def begun(daemon, who, path, header):
    """A POST whose headers have been sent, and none of its body."""
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=30) as connection:
        token = daemon.tokens.get(who, "unknown")
        head = f"POST {TRIAL}/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{header}\r\n\r\n"
        connection.sendall(head.encode())
        yield connection


def status_on(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status


def client_logged_for(daemon, forwarded_for):
    with daemon.client() as client:
        client.get("/v1/me", headers={"X-Forwarded-For": forwarded_for})
    return eventually(lambda: [line["client"] for line in daemon.log if line.get("route") == "GET /v1/me"])[0]


@pytest.mark.parametrize(
    ("who", "path", "length", "status"),
    [
        ("site", "randomizations", 1_000_001, 413),
        ("coordinator", "imports/outcomes", 100_000_001, 413),
        ("nobody", "imports/outcomes", 50_000_000, 401),
        ("site", "imports/outcomes", 50_000_000, 403),
    ],
)
def test_a_large_body_is_refused_before_any_of_it_is_sent(daemon, who, path, length, status):
    with begun(daemon, who, path, f"Content-Length: {length}") as connection:
        assert status_on(connection) == status


@pytest.mark.parametrize(("who", "path", "mb"), [("site", "outcomes", 1), ("coordinator", "imports/outcomes", 100)])
def test_a_chunked_body_is_refused_as_soon_as_it_passes_the_limit(daemon, who, path, mb):
    with begun(daemon, who, path, "Transfer-Encoding: chunked") as connection:
        for size in [1_000_000] * mb + [1]:
            connection.sendall(b"%x\r\n%s\r\n" % (size, b" " * size))
        assert status_on(connection) == 413


def test_a_body_at_the_limit_is_read_and_a_client_that_sends_more_still_hears_413(daemon):
    body = json.dumps(enrolment("P-large")).encode()
    with daemon.client(daemon.tokens["site"]) as client:
        answer(client.post(f"{TRIAL}/randomizations", content=body.ljust(8_000_000)), 413)
        answer(client.post(f"{TRIAL}/randomizations", content=body.ljust(1_000_000)), 201)
    with daemon.client(daemon.tokens["coordinator"]) as client:
        sheet = b"participant,response,note\n" + b"P-large,1,%s\n" % (b"x" * 1000) * 2000
        assert answer(client.post(f"{TRIAL}/imports/outcomes", content=sheet))["rows"] == 2000


def test_a_burst_of_a_hundred_with_duplicates_randomizes_each_once(daemon):
    participants = [f"B-{n % 60}" for n in range(100)]
    with daemon.client(daemon.tokens["site"]) as client, ThreadPoolExecutor(100) as pool:
        responses = list(pool.map(lambda p: client.post(f"{TRIAL}/randomizations", json=enrolment(p)), participants))
    assert sorted(response.status_code for response in responses) == [200] * 40 + [201] * 60
    assert len({response.content for response in responses}) == 60
    trial = daemon.home.trial("masked")
    assert trial.participants(search="B-").total == 60
    assert trial.audit().ok


def test_an_id_in_a_path_is_unescaped_once(daemon):
    with daemon.client(daemon.tokens["site"]) as client:
        answer(client.post(f"{TRIAL}/randomizations", json=enrolment("a/%2F")), 201)
        assert answer(client.get(f"{TRIAL}/participants/a%2F%252F"))["participant"] == "a/%2F"


def test_proxy_headers_are_ignored_by_default(daemon):
    assert client_logged_for(daemon, "192.0.2.7") == "127.0.0.1"


def test_the_scheduler_runs_beside_the_api(daemon):
    with daemon.client(daemon.tokens["coordinator"]) as client:
        assert eventually(lambda: answer(client.get(f"{TRIAL}/nightly")))[0]["clean"]


def test_a_port_that_is_taken_is_refused_by_name(daemon, home):
    with pytest.raises(Refused, match=f"Port {daemon.port} on 127.0.0.1 is in use"):
        serve(home, port=daemon.port)


def test_a_listed_proxy_is_believed_and_sigterm_lets_a_request_finish(tmp_path):
    with serving(tmp_path, '[daemon]\ntrusted_proxies = ["127.0.0.0/8"]') as daemon:
        assert client_logged_for(daemon, "192.0.2.7") == "192.0.2.7"
        body = json.dumps(enrolment("P-last")).encode()
        headers = f"Content-Length: {len(body)}\r\nExpect: 100-continue"
        with begun(daemon, "site", "randomizations", headers) as connection:
            assert b"100 Continue" in connection.recv(100)
            daemon.process.send_signal(signal.SIGTERM)
            eventually(lambda: not daemon.is_listening())
            connection.sendall(body)
            assert status_on(connection) == 201
        assert daemon.process.wait(60) == 0
        assert daemon.log[-1]["event"] == "stopped"


def test_sigterm_does_not_wait_for_an_analysis_that_never_ends(tmp_path):
    started, program = tmp_path / "started", tmp_path / "endless.py"
    program.write_text(
        "import pathlib, sys, threading\n"
        "from equipoise.cli import main\n"
        "from equipoise.daemon import server\n"
        "from equipoise.service.trial import Trial\n"
        "server.SLOW_GRACE_SECONDS, server.GRACE_SECONDS = 0, 600\n"
        f"Trial.analyze = lambda *_, **__: pathlib.Path({str(started)!r}).touch() or threading.Event().wait()\n"
        "sys.exit(main())\n"
    )
    with open_home(tmp_path / "home") as home, ThreadPoolExecutor() as threads:
        home.start_trial(masked("open"))
        token = add_account(Accounts(home), home, "statistician", "statistician", password=None)
        with Daemon(home.path, program=[program]) as daemon, daemon.wait().client(token) as client:
            analysis = threads.submit(client.get, f"{TRIAL}/analysis")
            eventually(started.exists)
            daemon.process.terminate()
            assert answer(analysis.result(), 503)["code"] == "stopping"
            assert daemon.process.wait(60) == 0
